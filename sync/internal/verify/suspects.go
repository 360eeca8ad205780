package verify

import (
	"bytes"
	"context"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/sinks"
	"github.com/driftless-sync/driftless/snapshot"
)

const (
	// joinRounds is how often a difference must be seen unchanged while joined collections are being written to. Which
	// parents such a write concerns is not known here, but the lane gives those a new version.
	joinRounds = 8
	// A repair can meet a version a little ahead, as an edit by hand leaves it. The next try is at a later time.
	repairTries = 3
)

// expectation is a source document as the sink should have it, and how the sink differs.
type expectation struct {
	sinks.Write
	document state.Document
	found    sinks.Difference
}

// placed tells expectations apart.
type placed struct {
	state.DocumentKey
	mapping.Location
}

func (e expectation) placed() placed { return placed{e.document.Key(), e.Location} }

func (e expectation) differs() bool { return e.found.Missing || e.found.Stale }

// cloneID copies the id, so that keeping it does not keep its whole page.
func cloneID(d state.Document) state.Document {
	d.ID.Value = bytes.Clone(d.ID.Value)
	return d
}

// expect has an entry for each location. It leaves out the documents that would be dead letters: they should be absent.
func (r *run) expect(ctx context.Context, ns mapping.Namespace, page snapshot.Page) ([]expectation, error) {
	expected, bodies := make([]expectation, 0, len(page.Rows)), make([]byte, 0, page.BodyBytes())
	var room [1]mapping.Location
	for _, row := range page.Rows {
		if !row.Wanted() {
			continue
		}
		out, err := row.Output(r.Mapping, ns, &bodies, room[:])
		for _, location := range out.Locations {
			if err == nil && !r.Forgotten(location.Index) {
				expected = append(expected, expectation{
					Write: sinks.Write{
						Location: location, Version: sinks.UpsertAt(page.At), Body: out.Body, ExpiresAt: out.ExpiresAt,
					},
					document: state.Document{Namespace: ns, ID: row.ID},
				})
			}
		}
	}
	if len(r.Generation.Definition.Embed) == 0 {
		return expected, nil
	}
	plain := make([][]byte, len(expected))
	for i, e := range expected {
		plain[i] = e.Body
	}
	whole, err := r.WithVectors(ctx, r.Mapping, plain)
	for i, body := range whole {
		expected[i].Body = body
	}
	return expected, err
}

// read calls visit with what the documents should be. It fills in the query's collection.
func (r *run) read(
	ctx context.Context, q snapshot.Query, documents []state.Document, visit func([]expectation) error,
) error {
	ids, listed := map[mapping.Namespace][]bson.RawValue{}, map[state.DocumentKey]bool{}
	for _, d := range documents {
		if !listed[d.Key()] {
			ids[d.Namespace], listed[d.Key()] = append(ids[d.Namespace], d.ID), true
		}
	}
	for _, c := range r.Sources {
		q.Namespace, q.UUID = c.Namespace, c.UUID
		err := r.Source.Keys(ctx, q, ids[c.Namespace], func(page snapshot.Page) error {
			expected, err := r.expect(ctx, c.Namespace, page)
			if err != nil {
				return err
			}
			return visit(expected)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// confirm returns those of the documents that really differ, and the number that are absent with a dead letter.
func (r *run) confirm(
	ctx context.Context, documents []state.Document, leftOut func(expectation) bool,
) (differing []expectation, refused int, err error) {
	versions := map[placed]sinks.Version{}
	for round := 0; round < joinRounds && len(documents) > 0; round++ {
		since, err := r.Source.Now(ctx)
		if err != nil {
			return nil, 0, err
		}
		live, err := r.Lane.CatchUp(ctx)
		if err != nil {
			return nil, 0, err
		}
		// If a document has not changed since then, both the sink and this read have it as it was then.
		differing = nil
		q := snapshot.Query{Mapping: r.Mapping, NotBefore: since}
		err = r.read(ctx, q, documents, func(expected []expectation) error {
			expected = slices.DeleteFunc(expected, leftOut)
			err := r.compare(ctx, expected)
			for _, e := range expected {
				if before, seen := versions[e.placed()]; e.differs() && (!seen || before == e.found.Version) {
					versions[e.placed()] = e.found.Version
					e.Body, e.document = nil, cloneID(e.document)
					differing = append(differing, e)
				}
			}
			return err
		})
		joinsChanged := false
		if err == nil && live && len(differing) > 0 {
			differing, joinsChanged, err = r.unchanged(ctx, differing, since)
		}
		if err != nil {
			return nil, 0, err
		}
		if documents = documentsOf(differing); !joinsChanged {
			break
		}
	}

	letters, err := r.Letters.Versions(ctx, documentsOf(differing))
	if err != nil {
		return nil, 0, err
	}
	var withoutLetter []expectation
	for i, e := range differing {
		if letters[i] == 0 || !e.found.Missing {
			withoutLetter = append(withoutLetter, e)
		}
	}
	return withoutLetter, len(differing) - len(withoutLetter), nil
}

// unchanged drops the documents that have changed since a time, and reports whether any joined collection has.
func (r *run) unchanged(ctx context.Context, all []expectation, since bson.Timestamp) ([]expectation, bool, error) {
	changed := make(map[state.DocumentKey]bool, len(all))
	for _, e := range all {
		changed[e.document.Key()] = false
	}
	joinsChanged := false
	err := r.Lane.Changes(ctx, since, func(d state.Document) {
		if _, watched := changed[d.Key()]; watched {
			changed[d.Key()] = true
		}
		joinsChanged = joinsChanged || slices.ContainsFunc(r.Mapping.Joins(), func(j *mapping.Join) bool {
			return j.From == d.Namespace.Collection
		})
	})
	return slices.DeleteFunc(all, func(e expectation) bool { return changed[e.document.Key()] }), joinsChanged, err
}

func documentsOf(expected []expectation) []state.Document {
	documents := make([]state.Document, len(expected))
	for i, e := range expected {
		documents[i] = e.document
	}
	return documents
}

// checkSuspects confirms, counts and, if asked, repairs the differences of source documents.
func (r *run) checkSuspects(ctx context.Context, suspects []state.Document, at map[mapping.Location]bool) error {
	// The other locations of a document with several have a turn of their own.
	elsewhere := func(e expectation) bool {
		return r.Generation.Definition.Format == mapping.FormatMember && !at[e.Location]
	}
	differing, _, err := r.confirm(ctx, suspects, elsewhere)
	if err != nil || len(differing) == 0 {
		return err
	}
	now, err := r.Source.Now(ctx)
	if err != nil {
		return err
	}
	for _, e := range differing {
		sample := Sample{Kind: Stale, Location: e.Location, Documents: []state.Document{e.document}, Fields: e.found.Fields}
		if e.found.Missing {
			sample.Kind = Missing
		}
		r.count(sample)
	}
	for try := 0; r.Repair && try < repairTries && len(differing) > 0; try++ {
		documents := documentsOf(differing)
		if err := r.Lane.Rewrite(ctx, documents, nil, now); err != nil {
			return err
		}
		var refused int
		if differing, refused, err = r.confirm(ctx, documents, elsewhere); err != nil {
			return err
		}
		r.result.Repaired += int64(len(documents) - len(differing) - refused)
	}
	r.result.Remaining += int64(len(differing))
	for _, e := range differing {
		// A document that stays missing after a repair is kept out by a tombstone, whose version cannot be read.
		if isAhead(e.found.Version, now) || r.Repair && e.found.Missing {
			r.result.Ahead++
		}
	}
	return nil
}

// isAhead leaves room for edits by hand, each of which adds one to the version.
func isAhead(version sinks.Version, now bson.Timestamp) bool {
	return version > sinks.UpsertAt(bson.Timestamp{T: now.T + 1, I: now.I})
}
