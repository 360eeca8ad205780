package verify

import (
	"context"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/sinks"
	"github.com/driftless-sync/driftless/snapshot"
)

// compareSink is the second pass. It lists the sink once the lane is past the first. A document there that was last
// written before the first pass began has had its source unchanged throughout, so that pass would have met the source.
func (r *run) compareSink(ctx context.Context) error {
	passed, err := r.Source.Now(ctx)
	if err != nil {
		return err
	}
	if !r.Partial {
		if _, err := r.Lane.CatchUp(ctx); err != nil {
			return err
		}
		if err := r.Sink.Scan(ctx, r.Generation, r.addSinkEntries); err != nil {
			return err
		}
	}
	now, err := r.Source.Now(ctx)
	if err != nil {
		return err
	}

	found := findings{suspectedAt: map[mapping.Location]bool{}}
	var sources []state.Document
	err = r.locations.each(func(group []entry) error {
		sources = sources[:0]
		for i, e := range group {
			switch {
			case e.Source != inSink:
				document := state.Document{Namespace: r.Sources[e.Source].Namespace, ID: e.ID}
				if sources = append(sources, document); e.Suspect {
					found.suspects, found.suspectedAt[e.Location] = append(found.suspects, cloneID(document)), true
				}
			case slices.ContainsFunc(group[:i], func(other entry) bool { return other.Location == e.Location }):
				// Sources come first, so this is one that has a source or was listed twice.
			case e.Version <= sinks.UpsertAt(r.Start) || isAhead(e.Version, now):
				found.extras = append(found.extras, sinks.Entry{Location: e.Location, Version: e.Version})
			}
		}
		if len(sources) > 1 && r.Generation.Definition.HasBody() {
			for _, document := range sources {
				found.duplicates = append(found.duplicates, cloneID(document))
			}
		}
		if len(found.suspects)+len(found.extras)+len(found.duplicates) < suspectsAtOnce {
			return nil
		}
		pending := found
		found = findings{suspectedAt: map[mapping.Location]bool{}}
		return r.checkFindings(ctx, pending, passed, now)
	})
	if err != nil {
		return err
	}
	return r.checkFindings(ctx, found, passed, now)
}

// findings are the differences that wait to be confirmed together.
type findings struct {
	suspects, duplicates []state.Document
	suspectedAt          map[mapping.Location]bool
	extras               []sinks.Entry
}

func (r *run) checkFindings(ctx context.Context, found findings, passed, now bson.Timestamp) error {
	// Of the documents that share a location all but one differ, and a repair would only swap them.
	duplicates, err := r.checkDuplicates(ctx, found.duplicates)
	if err != nil {
		return err
	}
	suspects := slices.DeleteFunc(found.suspects, func(d state.Document) bool { return duplicates[d.Key()] })
	if err := r.checkSuspects(ctx, suspects, found.suspectedAt); err != nil {
		return err
	}
	return r.checkExtras(ctx, found.extras, passed, now)
}

func (r *run) addSinkEntries(entries []sinks.Entry) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, e := range entries {
		if r.Hidden(e.Location.Index) || r.Forgotten(e.Location.Index) {
			continue
		}
		if err := r.locations.add(entry{Location: e.Location, Source: inSink, Version: e.Version}); err != nil {
			return err
		}
	}
	return nil
}

// checkExtras deletes as of a time that the lane had passed before the sink was listed. Any write that belongs there
// and was not listed is later than that, and so is not undone.
func (r *run) checkExtras(ctx context.Context, extras []sinks.Entry, passed, now bson.Timestamp) error {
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

// checkDuplicates reads again the documents that were met at one location, since they may have held it in turn. It
// returns those that do share one.
func (r *run) checkDuplicates(ctx context.Context, documents []state.Document) (map[state.DocumentKey]bool, error) {
	if len(documents) == 0 {
		return nil, nil
	}
	since, err := r.Source.Now(ctx)
	if err != nil {
		return nil, err
	}
	var all []expectation
	err = r.read(ctx, snapshot.Query{Mapping: r.Mapping, NotBefore: since}, documents, func(expected []expectation) error {
		for _, e := range expected {
			e.Body, e.document = nil, cloneID(e.document)
			all = append(all, e)
		}
		return nil
	})
	if err == nil {
		all, _, err = r.unchanged(ctx, all, since)
	}
	if err != nil {
		return nil, err
	}
	byLocation := map[mapping.Location][]state.Document{}
	for _, e := range all {
		byLocation[e.Location.Unrouted()] = append(byLocation[e.Location.Unrouted()], e.document)
	}
	duplicates := map[state.DocumentKey]bool{}
	for location, documents := range byLocation {
		if len(documents) == 1 {
			continue
		}
		for _, document := range documents {
			duplicates[document.Key()] = true
		}
		r.count(Sample{Kind: Duplicate, Location: location, Documents: documents[:min(len(documents), samplesPerKind)]})
		r.result.Remaining++
	}
	return duplicates, nil
}
