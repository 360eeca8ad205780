package sync

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/source"
	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/sinks"
	"github.com/driftless-sync/driftless/snapshot"
	"github.com/driftless-sync/driftless/sync/internal/verify"
)

// Verdict is why a document is as it is in a target.
type Verdict string

// The verdicts of an explanation.
const (
	VerdictInSync      Verdict = "in_sync"
	VerdictNotInSource Verdict = "not_in_source"
	VerdictFilteredOut Verdict = "filtered_out"
	VerdictDeadLetter  Verdict = "dead_letter"
	// VerdictBehind has a change that is not applied yet. With VerdictDiffers there is none, so waiting will not help.
	VerdictBehind  Verdict = "behind"
	VerdictDiffers Verdict = "differs"
)

// Explanation follows one document from the source into one sink.
type Explanation struct {
	Sink string `json:"sink"`
	// Collection and ID name the source document, if there is one.
	Collection string  `json:"collection,omitempty"`
	ID         string  `json:"id,omitempty"`
	Verdict    Verdict `json:"verdict"`
	// Location is index/id or a key, or empty if the document has none.
	Location string `json:"location"`
	// Reason is one sentence, and Fix what mends it, if anything is to be mended.
	Reason string `json:"reason"`
	Fix    string `json:"fix,omitempty"`
	// Fields holds the paths at which the stored document differs.
	Fields []string `json:"fields"`
	// Steps holds what was looked at, in order.
	Steps []Step `json:"steps"`
}

// Step is one finding on the way to a verdict.
type Step struct {
	Name    string `json:"name"`
	Finding string `json:"finding"`
}

// explainLimit is how long a running service gets to catch up, and how long the oplog is searched for a change.
const explainLimit = 3 * time.Second

// Explain says why the documents of a mapping that have one of the ids are, or are not, in each of its sinks. It goes
// by the definition of the copy that readers see, and changes nothing.
func (s *Service) Explain(ctx context.Context, name string, ids []bson.RawValue) (all []Explanation, err error) {
	defer addAdvice(&err)
	targets, lanes, err := s.choose(Selection{Mappings: []string{name}})
	if err != nil {
		return nil, err
	}
	err = s.runCommand(ctx, lanes, []string{name}, func(ctx context.Context, c *command) error {
		for _, want := range targets {
			e := &explainer{verifiedLane: verifiedLane{command: c, lane: want.lane}, name: name, ids: ids}
			some, err := e.explain(ctx, want)
			if err != nil {
				return fmt.Errorf("%s: %w", want.lane.Name, err)
			}
			all = append(all, some...)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return all, nil
}

// explainer looks into one target.
type explainer struct {
	verifiedLane
	name   string
	ids    []bson.RawValue
	status TargetStatus
	target *state.Target
	// job has the serving generation, whose Number is 0 if there is none.
	job verify.Job
	// applied is a time up to which every change was in the target before any document was read, or zero.
	applied bson.Timestamp
	// differsFromConfig says that the serving generation was built from another definition.
	differsFromConfig bool
}

func (e *explainer) explain(ctx context.Context, want chosen) (all []Explanation, _ error) {
	if err := e.prepare(ctx, want); err != nil {
		return nil, err
	}
	for _, c := range e.job.Sources {
		var found []bson.Raw
		search := snapshot.Search{Selector: mapping.OneOf("_id", e.ids), Fields: e.mapping.LocationFields()}
		err := e.source.Search(ctx, snapshot.Query{Namespace: c.Namespace}, search, func(documents []bson.Raw) error {
			found = append(found, documents...)
			return nil
		})
		for i := 0; i < len(found) && err == nil; i++ {
			x := e.begin()
			err = e.follow(ctx, c.Namespace, found[i], x)
			all = append(all, *x)
		}
		if err != nil {
			return nil, err
		}
	}
	if len(all) > 0 {
		return all, nil
	}
	x := e.begin()
	err := e.followAbsent(ctx, x)
	return []Explanation{*x}, err
}

func (e *explainer) begin() *Explanation {
	x := &Explanation{Sink: e.lane.Name, Fields: []string{}}
	if e.differsFromConfig {
		x.step("mapping", "the copy that serves was built from another definition than the config's, and that one counts")
	}
	return x
}

func (x *Explanation) step(name, format string, args ...any) {
	x.Steps = append(x.Steps, Step{name, fmt.Sprintf(format, args...)})
}

func (x *Explanation) end(verdict Verdict, reason, fix string) {
	x.Verdict, x.Reason, x.Fix = verdict, reason, fix
}

// follow takes a source document with the fields of its location.
func (e *explainer) follow(ctx context.Context, ns mapping.Namespace, document bson.Raw, x *Explanation) error {
	d := state.Document{Namespace: ns, ID: document.Lookup("_id")}
	x.Collection, x.ID = ns.String(), mapping.Spell(d.ID)
	x.step("source", "%s has the _id %s", ns, x.ID)
	var page snapshot.Page
	q := snapshot.Query{Namespace: ns, Mapping: e.mapping}
	err := e.source.Keys(ctx, q, []bson.RawValue{d.ID}, func(p snapshot.Page) error { page = p; return nil })
	if err != nil {
		return err
	}
	if len(page.Rows) == 0 || !page.Rows[0].Wanted() {
		if err := e.explainLeftOut(ctx, d, len(page.Rows) > 0, x); err != nil {
			return err
		}
		return e.checkAbsent(ctx, ns, document, x)
	}
	x.step("filter", "it passes")
	out, unwritable := page.Rows[0].Output(e.mapping, ns, new([]byte), nil)
	location := append(out.Locations, mapping.Location{})[0]
	if page.Rows[0].Problem == "" {
		x.step("pipeline", "it comes through")
	}
	if x.Location = location.String(); x.Location != "" {
		x.step("location", "%s%s", x.Location, andMore(len(out.Locations)-1))
	}
	letters, err := e.job.Letters.Of(ctx, d)
	retry := "mend the document or the mapping; if you mend the sink, run `driftless dead-letters retry " + e.name + "`"
	switch {
	case err != nil:
		return err
	case unwritable != nil:
		x.step("dead letter", "%v", unwritable)
		x.end(VerdictDeadLetter, "it cannot be written: "+unwritable.Error(), retry)
	case len(out.Locations) == 0:
		x.end(VerdictFilteredOut, "the array that the key marks with each has no item", "")
	case e.target.Forgets(location.Index):
		x.end(VerdictFilteredOut, "its index was deleted, and on_index_deleted is forget", "set on_index_deleted: refill")
	case len(letters) > 0:
		x.step("dead letter", "since %s: %s", letters[0].At.UTC().Format(time.RFC3339), letters[0].Reason)
		x.end(VerdictDeadLetter, "the sink refused it: "+letters[0].Reason, retry)
	default:
		x.step("dead letter", "none")
		return e.compareAll(ctx, d, out, sinks.UpsertAt(page.At), x)
	}
	return nil
}

func andMore(count int) string {
	if count == 0 {
		return ""
	}
	return fmt.Sprintf(", and %d more", count)
}

// explainLeftOut names the first clause of the filter, or the first stage, that a document does not get past.
func (e *explainer) explainLeftOut(ctx context.Context, d state.Document, passesFilter bool, x *Explanation) error {
	definition, only := e.mapping.Definition(), source.Stage("$match", mapping.OneOf("_id", []bson.RawValue{d.ID}))
	step, reason, parts := "filter", "it does not pass the filter", clausesOf(definition.Filter)
	if passesFilter {
		x.step("filter", "it passes")
		step, reason, parts = "pipeline", "the pipeline yields no row for it", definition.Pipeline
	}
	for i, part := range parts {
		stages, why := []bson.Raw{only, source.Stage("$match", part)}, "it does not pass the filter's clause "
		if passesFilter {
			stages, why = append(stages[:1], parts[:i+1]...), fmt.Sprintf("it is dropped by stage %d of the pipeline, ", i+1)
		}
		count, err := e.source.CountOutput(ctx, d.Namespace, stages...)
		if err != nil {
			return err
		}
		if count == 0 {
			text, _ := bson.MarshalExtJSON(part, false, false) // MongoDB has just read it
			reason = why + string(text)
			break
		}
	}
	x.step(step, "%s", reason)
	x.end(VerdictFilteredOut, reason, "change the document, or the mapping's "+step+"; `driftless plan` shows the effect")
	return nil
}

// clausesOf splits a filter into those that must all hold.
func clausesOf(filter bson.Raw) (clauses []bson.Raw) {
	elements, _ := filter.Elements() // no filter has none
	for _, element := range elements {
		list, isList := element.Value().ArrayOK()
		if element.Key() != "$and" || !isList {
			clauses = append(clauses, source.Stage(element.Key(), element.Value()))
			continue
		}
		items, _ := list.Values()
		for _, item := range items {
			clauses = append(clauses, clausesOf(item.Value)...)
		}
	}
	return clauses
}

func (e *explainer) followAbsent(ctx context.Context, x *Explanation) error {
	reason := "no document in " + strings.Join(e.mapping.Definition().Collections, ", ") + " has that _id"
	x.step("source", "%s", reason)
	x.end(VerdictNotInSource, reason, "")
	for _, c := range e.job.Sources {
		for _, id := range e.ids {
			err := e.checkAbsent(ctx, c.Namespace, source.Stage("_id", id), x)
			if err != nil || x.Verdict != VerdictNotInSource {
				return err
			}
		}
	}
	x.Location, x.Steps = "", slices.CompactFunc(x.Steps, func(a, b Step) bool { return a.Name == b.Name })
	return nil
}
