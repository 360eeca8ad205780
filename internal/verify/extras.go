package verify

import (
	"context"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/sinks"
)

// compareCensus is the second pass. It lists the sink once the lane is past the first. A document there that was last
// written before the first pass began has had its source unchanged throughout, so that pass would have met the source.
func (r *run) compareCensus(ctx context.Context) error {
	passed, err := r.Source.Now(ctx)
	if err != nil {
		return err
	}
	if !r.Partial {
		if _, err := r.Lane.CatchUp(ctx); err != nil {
			return err
		}
		if err := r.Sink.Scan(ctx, r.Generation, r.enter); err != nil {
			return err
		}
	}
	now, err := r.Source.Now(ctx)
	if err != nil {
		return err
	}

	var extras []sinks.Entry
	var sharers []state.Document
	flush := func(atLeast int) error {
		if len(extras)+len(sharers) < atLeast {
			return nil
		}
		if err := r.settleExtras(ctx, extras, passed, now); err != nil {
			return err
		}
		err := r.settleDuplicates(ctx, sharers)
		extras, sharers = nil, nil
		return err
	}
	err = r.census.each(func(group []entry) error {
		var sources []state.Document
		for i, e := range group {
			at := func(other entry) bool { return other.Location == e.Location }
			switch {
			case e.Source != inSink:
				sources = append(sources, detach(state.Document{Namespace: r.Sources[e.Source].Namespace, ID: e.ID}))
			case slices.ContainsFunc(group[:i], at):
				// Sources come first, so this is one that has a source or was listed twice.
			case e.Version <= sinks.UpsertAt(r.start) || isAhead(e.Version, now):
				extras = append(extras, sinks.Entry{Location: e.Location, Version: e.Version})
			}
		}
		if len(sources) > 1 {
			sharers = append(sharers, sources...)
		}
		return flush(suspectsAtOnce)
	})
	if err != nil {
		return err
	}
	return flush(1)
}

func (r *run) enter(entries []sinks.Entry) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, e := range entries {
		if err := r.census.add(entry{Location: e.Location, Source: inSink, Version: e.Version}); err != nil {
			return err
		}
	}
	return nil
}

// settleExtras deletes as of a time that the lane had passed before the sink was listed. Any write that belongs there
// and was not listed is later than that, and so is not undone.
func (r *run) settleExtras(ctx context.Context, extras []sinks.Entry, passed, now bson.Timestamp) error {
	locations := make([]mapping.Location, len(extras))
	versions := make([]sinks.Version, len(extras))
	for i, e := range extras {
		locations[i], versions[i] = e.Location, e.Version
		r.count(Sample{Kind: Extra, Location: e.Location})
	}
	if r.Repair && len(extras) > 0 {
		err := r.Lane.Rewrite(ctx, nil, locations, passed)
		if err == nil {
			versions, err = r.Sink.Versions(ctx, r.Generation, locations)
		}
		if err != nil {
			return err
		}
	}
	for i, e := range extras {
		if versions[i] != e.Version {
			r.result.Repaired++
			continue
		}
		r.result.Remaining++
		if isAhead(e.Version, now) {
			r.result.Ahead++
		}
	}
	return nil
}

// settleDuplicates reads again the documents that were met at one location, since they may have held it in turn.
func (r *run) settleDuplicates(ctx context.Context, documents []state.Document) error {
	if len(documents) == 0 {
		return nil
	}
	since, err := r.Source.Now(ctx)
	if err != nil {
		return err
	}
	var all []expectation
	err = r.reread(ctx, documents, since, func(expected []expectation) error {
		for _, e := range expected {
			e.Body, e.document = nil, detach(e.document)
			all = append(all, e)
		}
		return nil
	})
	if err == nil {
		all, _, err = r.unchanged(ctx, all, since)
	}
	if err != nil {
		return err
	}
	sharers := map[mapping.Location][]string{}
	for _, e := range all {
		sharers[e.Location.Unrouted()] = append(sharers[e.Location.Unrouted()], mapping.Spell(e.document.ID))
	}
	for location, ids := range sharers {
		if len(ids) > 1 {
			r.count(Sample{Kind: Duplicate, Location: location, IDs: ids[:min(len(ids), samplesPerKind)]})
			r.result.Remaining++
		}
	}
	return nil
}
