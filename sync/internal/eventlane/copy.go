package eventlane

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/events"
	"github.com/driftless-sync/driftless/internal/source"
	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/snapshot"
)

const (
	documentsPerSpan = 1000
	snapshotPrefix   = "snapshot-"
	digestSize       = 8
)

// copyPosition is a place in a snapshot. Shards return a span's documents in any order, so it lists the done ones.
type copyPosition struct {
	Began bson.Timestamp `bson:"began"`
	// Namespace is zero before the first span.
	Namespace mapping.Namespace `bson:"namespace"`
	From      bson.RawValue     `bson:"from,omitempty"`
	To        bson.RawValue     `bson:"to,omitempty"`
	Last      bool              `bson:"last"`
	// Done holds a digest of each _id in the span that was published.
	Done      []byte `bson:"done,omitempty"`
	Documents int64  `bson:"documents"`
}

func digestOf(id bson.RawValue) string {
	sum := sha256.Sum256([]byte(mapping.Identity(id)))
	return string(sum[:digestSize])
}

func snapshotOf(ns mapping.Namespace, row snapshot.Row, began bson.Timestamp) events.Change {
	sum := sha256.Sum256(fmt.Appendf(nil, "%d %d %q %s", began.T, began.I, ns, mapping.Identity(row.ID)))
	return events.Change{
		ID: snapshotPrefix + hex.EncodeToString(sum[:16]), Operation: events.Snapshot, Namespace: ns, Time: began,
		Key: source.Stage("_id", row.ID), After: row.Source,
	}
}

// copy publishes the rest of the snapshot, if there is one.
func (t *term) copy(ctx, reading context.Context) error {
	if t.at.Copy == nil {
		return nil
	}
	resumed := *t.at.Copy
	inserts, err := t.readAhead(reading)
	if err != nil {
		return err
	}
	defer inserts.stream.Close(ctx)
	listed, err := t.Source.Collections(reading, t.Entry.Source)
	listed = slices.DeleteFunc(listed, func(c snapshot.Collection) bool { return !c.Watchable() })
	var total int64
	for i := 0; i < len(listed) && err == nil; i++ {
		var count int64
		count, err = t.Source.Count(reading, listed[i].Namespace)
		total += count
	}
	for i := 0; i < len(listed) && err == nil; i++ {
		q := snapshot.Query{
			Namespace: listed[i].Namespace, UUID: listed[i].UUID, Mapping: t.Entry.Source, NotBefore: resumed.Began,
		}
		publishSpan := func(span snapshot.Span, done []byte) error {
			err := t.Source.Range(reading, q, span, func(page snapshot.Page) (err error) {
				if page.Rows, err = inserts.without(reading, t.Entry, q.Namespace, page); err == nil {
					done, err = t.publishPage(ctx, q.Namespace, span, done, page)
				}
				return err
			})
			t.report.Checkpoint.Copies = []state.Copy{{Scanned: t.at.Copy.Documents, Total: total}}
			if err != nil {
				return err
			}
			if t.at.Copy.Documents > resumed.Documents {
				t.succeeded()
			}
			return t.poll(ctx)
		}
		var from bson.RawValue
		order := snapshot.Compare(q.Namespace, resumed.Namespace)
		if order == 0 {
			span := snapshot.Span{From: resumed.From, To: resumed.To, Last: resumed.Last}
			from, err = span.To, publishSpan(span, resumed.Done)
		}
		if err == nil && (order > 0 || order == 0 && !resumed.Last) {
			err = t.Source.Walk(reading, q, from, func() int { return documentsPerSpan }, func(span snapshot.Span) error {
				return publishSpan(span, nil)
			})
		}
	}
	if err != nil {
		return err
	}
	t.Log.Info("snapshot published", "documents", t.at.Copy.Documents)
	t.at.Copy, t.report.Checkpoint.Copies = nil, nil
	return cmp.Or(t.storePosition(ctx), t.save(ctx))
}

// publishPage takes and returns the digests of the span's documents that are done.
func (t *term) publishPage(
	ctx context.Context, ns mapping.Namespace, span snapshot.Span, done []byte, page snapshot.Page,
) ([]byte, error) {
	isDone, start := map[string]bool{}, *t.at.Copy
	for digest := range slices.Chunk(done, digestSize) {
		isDone[string(digest)] = true
	}
	var steps []step
	lengths := map[string]int{}
	for _, row := range page.Rows {
		if digest := digestOf(row.ID); !isDone[digest] {
			steps, done = append(steps, step{Change: snapshotOf(ns, row, start.Began)}), append(done, digest...)
			lengths[steps[len(steps)-1].ID] = len(done)
		}
	}
	return done, t.publishSteps(ctx, steps, func(p *position, s *step) {
		p.Copy = &copyPosition{
			Began: start.Began, Namespace: ns, From: span.From, To: span.To, Last: span.Last,
			Done: done[:lengths[s.ID]], Documents: p.Copy.Documents + 1,
		}
	})
}
