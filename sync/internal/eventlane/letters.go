package eventlane

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/events"
	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/sinks"
	"github.com/driftless-sync/driftless/snapshot"
	"github.com/driftless-sync/driftless/sync/internal/changestream"
)

// letterID stands in a letter for the _id, since one document can have many.
type letterID struct {
	Change string        `bson:"change"`
	ID     bson.RawValue `bson:"_id"`
}

func letterFor(c events.Change, topic, reason string) state.Letter {
	id, _ := bson.Marshal(letterID{c.ID, c.Key.Lookup("_id")}) // MongoDB made it
	return state.Letter{
		Document: state.Document{Namespace: c.Namespace, ID: bson.RawValue{Type: bson.TypeEmbeddedDocument, Value: id}},
		Key:      mapping.Spell(c.Key.Lookup("_id")), Index: topic, Version: sinks.DeleteAt(c.Time),
		Reason: fmt.Sprintf("the %s at %s: %s", c.Operation, spell(c.Time), reason),
	}
}

func (t *term) record(ctx context.Context, letters []state.Letter) error {
	if len(letters) == 0 {
		return nil
	}
	t.monitor.CountLetters(t.Entry.Name, letters)
	return t.letters.Record(ctx, letters)
}

// readLetters keeps a change from being both a dead letter and published, which a retry would make twice.
func (t *term) readLetters(ctx context.Context) error {
	if err := t.clearRetried(ctx); err != nil {
		return err
	}
	since := t.at.Time
	if t.at.Copy != nil && t.at.Copy.Began.Before(since) {
		since = t.at.Copy.Began
	}
	letters, err := t.letters.Since(ctx, sinks.DeleteAt(since))
	t.lettered = map[string]bool{}
	for _, letter := range letters {
		t.lettered[idOf(letter).Change] = true
	}
	return err
}

// retryLetters publishes, in their own order, those that the sink takes now and MongoDB still has.
func (t *term) retryLetters(ctx context.Context) error {
	asked := t.asked.Retry
	letters, err := t.letters.Since(ctx, 0)
	slices.SortFunc(letters, func(a, b state.Letter) int {
		return cmp.Or(cmp.Compare(a.Version, b.Version), strings.Compare(idOf(a).Change, idOf(b).Change))
	})
	for i := 0; i < len(letters) && err == nil; i++ {
		err = t.retryLetter(ctx, letters[i])
	}
	if err == nil {
		t.report.Seen.Retry = asked
	}
	return err
}

func idOf(letter state.Letter) (id letterID) {
	_ = letter.Document.ID.Unmarshal(&id) // letterFor made it
	return id
}

func (t *term) retryLetter(ctx context.Context, letter state.Letter) error {
	c, err := t.readChange(ctx, letter)
	if err != nil || c == nil {
		return err
	}
	records, err := t.Entry.AppendRecords(nil, new([]byte), *c)
	if err != nil {
		return t.record(ctx, []state.Letter{letterFor(*c, "", err.Error())})
	}
	next := t.at
	next.Retried = &state.Outcome{Document: letter.Document, Version: letter.Version}
	next.Counts.Published++
	next.Retries++
	refusals, err := t.publishAt(ctx, records, next)
	if err != nil {
		return err
	} else if len(refusals) > 0 {
		return t.record(ctx, []state.Letter{letterFor(*c, records[0].Topic, cmp.Or(refusals[0], refusals[1]))})
	}
	return t.clearRetried(ctx)
}

func (t *term) clearRetried(ctx context.Context) error {
	if t.at.Retried == nil {
		return nil
	}
	t.report.Retries = t.at.Retries
	if err := t.save(ctx); err != nil {
		return err
	}
	return t.letters.Clear(ctx, []state.Outcome{*t.at.Retried})
}

// readChange returns nil if the change has left the oplog, or is not behind the position yet.
func (t *term) readChange(ctx context.Context, letter state.Letter) (found *events.Change, err error) {
	id, ns := idOf(letter), letter.Document.Namespace
	at := bson.Timestamp{T: uint32(letter.Version >> 31), I: uint32(letter.Version&(1<<31-1)) >> 1}
	if strings.HasPrefix(id.Change, snapshotPrefix) {
		q := snapshot.Query{Namespace: ns, Mapping: t.Entry.Source}
		err = t.Source.Keys(ctx, q, []bson.RawValue{id.ID}, func(page snapshot.Page) error {
			for _, row := range page.Rows {
				found = new(snapshotOf(ns, row, at))
			}
			return nil
		})
		return found, err
	}
	if id.Change > t.at.After {
		return nil, nil
	}
	err = t.read(ctx, at, func(b changestream.Batch) bool {
		for i := range b.Events {
			if b.Events[i].Token() == id.Change {
				found = new(changeOf(&b.Events[i]))
			}
		}
		return found == nil && b.Position.Through.Before(at)
	})
	if isHistoryLost(err) {
		return nil, nil
	}
	return found, err
}
