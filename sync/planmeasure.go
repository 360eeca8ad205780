package sync

import (
	"context"
	"maps"
	"math"
	"reflect"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/source"
	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/sinks"
	"github.com/driftless-sync/driftless/snapshot"
	"github.com/driftless-sync/driftless/sync/internal/plan"
)

const (
	// countLimit is the time for an exact count, and sampleLimit that for an estimate or for the samples.
	countLimit, sampleLimit = 1500 * time.Millisecond, 3 * time.Second
	// An estimate draws so many documents from so many of the largest collections.
	estimateDocuments, estimateCollections = 1000, 8
	// The samples are the first planSamples that differ among sampleCandidates for each definition.
	planSamples, sampleCandidates = 3, 50
)

// sourceView is a definition with the source collections that it reads now.
type sourceView struct {
	*mapping.Mapping
	sources []mapping.Namespace
}

func viewOf(m *mapping.Mapping, listed []snapshot.Collection) (view sourceView) {
	for _, c := range listed {
		if c.Source && c.Watchable() {
			view.sources = append(view.sources, c.Namespace)
		}
	}
	view.Mapping = m
	return view
}

// measure adds the counts, the samples, and what would make the target wait.
func (s *Service) measure(ctx context.Context, c change, p *TargetPlan) error {
	var before sourceView
	serving := c.before.Published()
	if p.DocumentsNow = new(int64); serving != nil {
		m, listed, _, err := s.findObstacle(ctx, serving.Definition, true)
		if err != nil {
			return err
		}
		before = viewOf(m, listed)
		p.DocumentsNow, p.NowEstimated = s.countServing(ctx, c, before)
	}
	if p.DocumentsAfter, p.AfterEstimated = p.DocumentsNow, p.NowEstimated; p.Action == ActionOrphan {
		return ctx.Err()
	}
	m, listed, hold, err := s.findObstacle(ctx, c.after.Definition, s.opts.EnableImages)
	if hold != "" {
		p.Notes = append(p.Notes, "it would not be synced until you act: "+hold)
	}
	if err != nil || p.Action == ActionNone || p.Action == ActionSettings {
		return err
	}
	after := viewOf(m, listed)
	p.DocumentsAfter, p.AfterEstimated = s.countSource(ctx, after)
	p.Samples = s.sample(ctx, c.lane.Name, before, after)
	if p.Action == ActionRestore {
		return ctx.Err()
	}
	if len(c.after.Definition.Embed) > 0 && p.DocumentsAfter != nil {
		p.TextsToEmbed, p.TextsEstimated = s.countNewTexts(ctx, after, *p.DocumentsAfter)
	}
	var now, then int64
	g := &state.Generation{Definition: c.after.Definition}
	if plan.GuardsSize(c.after, g) && p.DocumentsNow != nil && p.DocumentsAfter != nil {
		now, then = *p.DocumentsNow, *p.DocumentsAfter
	}
	if awaits := plan.WhyAwait(c.after, g, now, then); awaits != nil {
		p.Notes = append(p.Notes, "it would wait for `driftless publish "+p.Mapping+"`, because "+awaits.Text)
	}
	return ctx.Err()
}

// countServing asks the sink, and else works the number out from the source.
func (s *Service) countServing(ctx context.Context, c change, view sourceView) (_ *int64, estimated bool) {
	counter, counts := c.lane.Sink.(sinks.Counter)
	_, staged := c.lane.Sink.(sinks.Stager)
	if counts && (staged || len(c.before.Generations) == 1) {
		ctx, cancel := context.WithTimeout(ctx, countLimit)
		defer cancel()
		if count, err := counter.Count(ctx, c.before.InSink(c.before.Published())); err == nil {
			return &count, false
		}
	}
	if c.after.Left { // it is no longer like the source
		return nil, false
	}
	count, _ := s.countSource(ctx, view)
	return count, count != nil
}

// countSource returns how many documents pass the filter and the pipeline, or nil if not even a sample tells.
func (s *Service) countSource(ctx context.Context, view sourceView) (_ *int64, estimated bool) {
	if view.Definition().Format == mapping.FormatNone {
		return new(int64), false
	}
	stages := source.Stages(view.Definition())
	exact, cancel := context.WithTimeout(ctx, countLimit)
	defer cancel()
	if counts, err := countEach(view.sources, func(ns mapping.Namespace) (int64, error) {
		return s.source.CountOutput(exact, ns, stages...)
	}); err == nil {
		return new(sum(counts)), false
	}
	ctx, cancel = context.WithTimeout(ctx, sampleLimit)
	defer cancel()
	sizes, err := countEach(view.sources, func(ns mapping.Namespace) (int64, error) { return s.source.Count(ctx, ns) })
	if err != nil {
		return nil, false
	}
	largest := slices.SortedFunc(maps.Keys(sizes), func(a, b mapping.Namespace) int { return int(sizes[b] - sizes[a]) })
	largest = largest[:min(len(largest), estimateCollections)]
	var passing, covered float64
	for _, ns := range largest {
		size := max(1, min(sizes[ns], estimateDocuments/int64(len(largest))))
		draw := source.Stage("$sample", bson.M{"size": size})
		passed, err := s.source.CountOutput(ctx, ns, append([]bson.Raw{draw}, stages...)...)
		if err != nil {
			return nil, false
		}
		passing, covered = passing+float64(passed*sizes[ns])/float64(size), covered+float64(sizes[ns])
	}
	return new(int64(math.Round(passing / max(covered, 1) * float64(sum(sizes))))), true
}

func countEach(
	sources []mapping.Namespace, count func(mapping.Namespace) (int64, error),
) (counts map[mapping.Namespace]int64, err error) {
	counts = map[mapping.Namespace]int64{}
	for _, ns := range sources {
		if counts[ns], err = count(ns); err != nil {
			return nil, err
		}
	}
	return counts, nil
}

func sum(counts map[mapping.Namespace]int64) (total int64) {
	for _, count := range counts {
		total += count
	}
	return total
}

// sample prefers documents that come out differently. It returns what it has found when its time is up or a read fails.
func (s *Service) sample(ctx context.Context, sink string, before, after sourceView) []PlanSample {
	ctx, cancel := context.WithTimeout(ctx, sampleLimit)
	defer cancel()
	differing, same, seen := []PlanSample{}, []PlanSample{}, map[state.DocumentKey]bool{}
	for _, view := range []sourceView{before, after} {
		for _, d := range s.candidates(ctx, view, sampleCandidates) {
			if seen[d.Key()] || len(differing) == planSamples {
				continue
			}
			seen[d.Key()] = true
			was, wasErr := s.previewBy(ctx, sink, before, d)
			is, isErr := s.previewBy(ctx, sink, after, d)
			switch {
			case wasErr != nil || isErr != nil:
			case reflect.DeepEqual(was, is):
				same = append(same, PlanSample{was, is})
			default:
				differing = append(differing, PlanSample{was, is})
			}
		}
	}
	all := append(differing, same...)
	return all[:min(len(all), planSamples)]
}

// candidates returns some documents that pass the filter. One that few pass may take too long to find any.
func (s *Service) candidates(ctx context.Context, view sourceView, count int) (found []state.Document) {
	ctx, cancel := context.WithTimeout(ctx, sampleLimit/3)
	defer cancel()
	for _, ns := range view.sources[:min(len(view.sources), estimateCollections)] {
		search := snapshot.Search{Limit: 1 + count/len(view.sources)}
		if filter := view.Definition().Filter; len(filter) > 0 {
			search.Selector = bson.D{{Key: "$and", Value: bson.A{filter}}}
		}
		_ = s.source.Search(ctx, snapshot.Query{Namespace: ns}, search, func(documents []bson.Raw) error {
			for _, document := range documents {
				found = append(found, state.Document{Namespace: ns, ID: document.Lookup("_id")})
			}
			return nil
		})
	}
	return found
}

func (s *Service) previewBy(ctx context.Context, sink string, view sourceView, d state.Document) (p *Preview, _ error) {
	if !slices.Contains(view.sources, d.Namespace) {
		return nil, nil
	}
	q := snapshot.Query{Namespace: d.Namespace, Mapping: view.Mapping}
	err := s.source.Keys(ctx, q, []bson.RawValue{d.ID}, func(page snapshot.Page) error {
		p = new(previewOf(sink, q, d.ID, page.Rows))
		return nil
	})
	return p, err
}
