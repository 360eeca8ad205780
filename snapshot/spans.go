package snapshot

import (
	"bytes"
	"context"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/mongoerr"
	"github.com/driftless-sync/driftless/mapping"
)

// Span is the _id range from From up to but not including To, in the collection's own order. A zero end is open.
//
// Ranges are index bounds (min and max), because the obvious {_id: {$gt: x}} skips ids of every other type than x's.
// They are never compared here, since only the server knows the collection's collation.
type Span struct {
	From, To bson.RawValue
	// Last marks the final span of a collection, which includes To.
	Last bool
}

// Walk cuts the collection, from the id from onwards, into spans of about size() documents, and calls visit with each.
// Together they hold every document that exists from the query's NotBefore until its span is read. Cutting reads only
// the index, so one walk feeds many readers.
func (r *Reader) Walk(ctx context.Context, q Query, from bson.RawValue, size func() int, visit func(Span) error) error {
	// The walk stops at the greatest id that exists after the first span, or steady inserts could keep it going.
	var end bson.RawValue
	for {
		to, err := r.nthID(ctx, q, Span{From: from, To: end}, 1, size())
		if err == nil && !to.IsZero() && end.IsZero() {
			end, err = r.nthID(ctx, q, Span{}, -1, 0)
		}
		if err != nil {
			return err
		}
		if to.IsZero() {
			return visit(Span{From: from, To: end, Last: true})
		}
		if err := visit(Span{From: from, To: to}); err != nil {
			return err
		}
		from = to
	}
}

// nthID returns the id that comes after skipping some in the span, or the zero value if there are not that many.
func (r *Reader) nthID(ctx context.Context, q Query, span Span, direction, skip int) (bson.RawValue, error) {
	command := append(q.find(), hintID, onlyID,
		bson.E{Key: "sort", Value: bson.D{{Key: "_id", Value: direction}}},
		bson.E{Key: "skip", Value: skip},
		bson.E{Key: "limit", Value: 1},
		bson.E{Key: "singleBatch", Value: true})
	docs, _, err := r.fetch(ctx, q, append(command, span.bounds()...), q.concern("majority"))
	if mongoerr.EmptyBounds(err) {
		return bson.RawValue{}, nil
	}
	if err != nil || len(docs) == 0 {
		return bson.RawValue{}, err
	}
	id := docs[0].Lookup("_id")
	return bson.RawValue{Type: id.Type, Value: bytes.Clone(id.Value)}, nil
}

// Range reads the documents of a span, and calls visit with one page, or several if they are large or faulty.
func (r *Reader) Range(ctx context.Context, q Query, span Span, visit func(Page) error) error {
	page, err := r.read(ctx, q, nil, span.bounds()...)
	switch _, splittable := documentProblem(err); {
	case err == nil:
		err = visit(page)
	case mongoerr.EmptyBounds(err):
		err = nil
	case splittable:
		err = r.rangeByKeys(ctx, q, span, visit)
	}
	if err != nil || !span.Last || span.To.IsZero() {
		return err
	}
	return r.Keys(ctx, q, []bson.RawValue{span.To}, visit)
}

func (r *Reader) rangeByKeys(ctx context.Context, q Query, span Span, visit func(Page) error) error {
	command := append(append(q.find(q.Partition.condition()), hintID, onlyID), span.bounds()...)
	seen := map[string]bool{}
	return r.scan(ctx, q, command, func(docs []bson.Raw) error {
		var ids []bson.RawValue
		for _, doc := range docs {
			if id := doc.Lookup("_id"); !seen[mapping.Identity(id)] {
				ids, seen[mapping.Identity(id)] = append(ids, id), true
			}
		}
		return r.Keys(ctx, q, ids, visit)
	})
}

func (s Span) bounds() (bounds []bson.E) {
	if !s.From.IsZero() {
		bounds = append(bounds, bson.E{Key: "min", Value: bson.D{{Key: "_id", Value: s.From}}})
	}
	if !s.To.IsZero() {
		bounds = append(bounds, bson.E{Key: "max", Value: bson.D{{Key: "_id", Value: s.To}}})
	}
	return bounds
}
