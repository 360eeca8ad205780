package eventlane

import (
	"context"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/events"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/snapshot"
	"github.com/driftless-sync/driftless/sync/internal/changestream"
)

// laterInserts reads ahead in the changes that will follow a snapshot. A document that they insert is left out of the
// snapshot, or an outbox would publish its message twice.
type laterInserts struct {
	stream changestream.Stream
	// after is the token of the last change that was published.
	after   string
	through bson.Timestamp
	// first holds when each document was first inserted.
	first map[documentKey]bson.Timestamp
}

type documentKey struct {
	mapping.Namespace
	digest string
}

func (t *term) readAhead(ctx context.Context) (*laterInserts, error) {
	stream, err := t.openStream(ctx, t.at.Time)
	return &laterInserts{stream: stream, after: t.at.After, first: map[documentKey]bson.Timestamp{}}, err
}

// without returns the rows of a page for which no insert will be published.
func (l *laterInserts) without(
	ctx context.Context, entry *events.Entry, ns mapping.Namespace, page snapshot.Page,
) (rows []snapshot.Row, _ error) {
	for entry.Takes(events.Insert) && l.through.Before(page.At) {
		b, err := l.stream.Next(ctx)
		if err != nil {
			return nil, err
		}
		for i := range b.Events {
			if e := &b.Events[i]; e.Kind == changestream.Inserted && e.Token() > l.after {
				if key := (documentKey{e.Namespace, digestOf(e.Key.Lookup("_id"))}); l.first[key].IsZero() {
					l.first[key] = e.Time
				}
			}
		}
		l.through = b.Position.Through
	}
	for _, row := range page.Rows {
		if at := l.first[documentKey{ns, digestOf(row.ID)}]; at.IsZero() || at.After(page.At) {
			rows = append(rows, row)
		}
	}
	return rows, nil
}
