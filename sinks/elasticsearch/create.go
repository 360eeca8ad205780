package elasticsearch

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"

	"github.com/elastic/go-elasticsearch/v8/esapi"

	"github.com/driftless-sync/driftless/internal/braces"
	"github.com/driftless-sync/driftless/internal/sinkfacts"
	"github.com/driftless-sync/driftless/sinks"
)

// Create implements [sinks.Writer].
func (w *writer) Create(ctx context.Context, g sinks.Generation, live []int64) error {
	return busyIfBlocked(w.create(ctx, g, live))
}

func (w *writer) create(ctx context.Context, g sinks.Generation, live []int64) error {
	p, err := decodeOptions(g.Definition)
	if err != nil {
		return err
	}
	defer w.lock(g.Owner)()
	// Abandoned generations go first, since they may hold the disk space or the shards that this one needs.
	if err := w.deleteGenerations(ctx, g.Owner, func(v *view, number int64) bool {
		return number != g.Number && !slices.Contains(live, number) && v.wasNeverPublished(number)
	}); err != nil {
		return err
	}
	if err := w.update(ctx, g, func(v *view) error { return w.addGeneration(ctx, v, g, p) }); err != nil {
		return err
	}
	if !braces.Static(g.Definition.Index) {
		return nil
	}
	_, unwritable, err := w.makeWritable(ctx, g, p, []string{g.Definition.Index})
	if result, ok := unwritable[g.Definition.Index]; ok && err == nil {
		if result.Outcome == sinks.Deferred {
			return busyf("%s", result.Reason)
		}
		return errors.New(result.Reason)
	}
	return err
}

// wasNeverPublished holds for a listed generation that is newer than any that its owner serves.
func (v *view) wasNeverPublished(number int64) bool {
	e := v.catalog.Generations[number]
	if e == nil {
		return false
	}
	for other, sibling := range v.catalog.Generations {
		if sibling.Owner == e.Owner && other >= number && v.isServing(other) {
			return false
		}
	}
	return true
}

// addGeneration checks what can be checked of a generation before any document is known, and adds it to the catalog.
func (w *writer) addGeneration(ctx context.Context, v *view, g sinks.Generation, p options) error {
	listed := v.catalog.Generations[g.Number]
	if listed != nil && listed.Owner != g.Owner {
		return fmt.Errorf("generation %d belongs to another mapping", g.Number)
	}
	if err := w.sink.checkPipeline(ctx, p.fixed.IngestPipeline); err != nil {
		return err
	}
	static, public := braces.Static(g.Definition.Index), g.Definition.Index
	if !static {
		public = braces.Prefix(public) + "probe"
	}
	if reason := v.names.whyInvalid(public, g.Number); reason != "" {
		return fmt.Errorf("%w: %s", sinks.ErrInvalid, reason)
	}
	if static && !v.isServing(g.Number) {
		foreign, err := w.sink.foreignNames(ctx, v, g.Owner, []string{public})
		if err != nil {
			return err
		}
		if err := refuseForeign(foreign, g.TakeOver); err != nil {
			return err
		}
	}
	if listed != nil {
		return nil
	}
	// Only the server can judge settings and mappings, so a templated name gets an index for a moment too.
	if err := w.sink.createIndex(ctx, g, p, public); err != nil {
		return err
	}
	if !static {
		probe := v.names.physical(public, g.Number)
		if err := w.deleteIndexes(ctx, g, func(x *index) bool { return x.name == probe }); err != nil {
			return err
		}
	}
	v.catalog.Highest = max(v.catalog.Highest, g.Number)
	v.catalog.Generations[g.Number] = &generationEntry{
		Owner: g.Owner, Indexes: map[string]*indexEntry{}, Tuned: slices.Sorted(maps.Keys(p.tuning.Settings)),
	}
	return w.writeCatalog(ctx, v.catalog)
}

func (s *Sink) checkPipeline(ctx context.Context, id string) error {
	if id == "" || id == "_none" {
		return nil
	}
	request := esapi.IngestGetPipelineRequest{PipelineID: sinkfacts.InPath(id)}
	err := s.call(ctx, "read the ingest pipeline "+id, request, nil)
	switch {
	case isAbsent(err):
		return fmt.Errorf("%w: the ingest pipeline %q does not exist: create it, or remove ingest_pipeline",
			sinks.ErrInvalid, id)
	case kindOf(err) == kindDenied:
		// Using a pipeline needs no right to read it.
		return nil
	default:
		return err
	}
}

// createIndex makes an empty, hidden index unless it exists. The server's index templates apply to it.
func (s *Sink) createIndex(ctx context.Context, g sinks.Generation, p options, public string) error {
	all := object{"index.hidden": true}
	for _, part := range []settings{p.fixed.Settings, p.tuning.Settings} {
		for name, value := range part {
			all["index."+name] = value
		}
	}
	if forgetsDeletesEarly(all["index.gc_deletes"]) {
		delete(all, "index.gc_deletes") // Publish applies it
	}
	mappings, meta := object{}, object{}
	maps.Copy(mappings, p.fixed.Mappings)
	own, _ := mappings["_meta"].(object)
	maps.Copy(meta, own)
	meta[markerKey] = marker{format, s.names.deployment, g.Owner, g.Number, public}
	mappings["_meta"] = meta

	name := s.names.physical(public, g.Number)
	create := func() error {
		return s.call(ctx, "create the index "+name, esapi.IndicesCreateRequest{
			Index: sinkfacts.InPath(name), Body: jsonBody(object{"settings": all, "mappings": mappings}),
			WaitForActiveShards: "1",
		}, nil)
	}
	err := create()
	if zones := requiredZones(err); zones > 0 && all["index.number_of_replicas"] == nil {
		all["index.number_of_replicas"] = zones - 1
		err = create()
	}
	if kindOf(err) == kindExists {
		return nil
	}
	return invalidIfRejected(err)
}

var zoneRule = regexp.MustCompile(`multiple of total awareness attributes \[(\d+)\]`)

// requiredZones returns the number of zones if OpenSearch refused an index for want of a copy in each, and otherwise 0.
func requiredZones(err error) (zones int) {
	if f, ok := errors.AsType[*failure](err); ok {
		if match := zoneRule.FindStringSubmatch(f.Reason); match != nil {
			zones, _ = strconv.Atoi(match[1])
		}
	}
	return zones
}

// invalidIfRejected is for requests that carry the user's settings or mappings.
func invalidIfRejected(err error) error {
	if isRejected(err) {
		return fmt.Errorf("%w: %w: correct its settings or mappings", sinks.ErrInvalid, err)
	}
	return err
}
