package eventlane

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/events"
	"github.com/driftless-sync/driftless/internal/state"
)

// step is one change on its way to the sink. Without an operation it only moves the position.
type step struct {
	events.Change
	counts state.EventCounts
	// collection is zero for a drop or a rename.
	collection knownCollection
	// records is how many it has. A dead letter has none.
	records int
}

// buffers hold the bytes of a batch's records.
var buffers = sync.Pool{New: func() any { return new([]byte) }}

func (t *term) storePosition(ctx context.Context) error {
	_, err := t.publishAt(ctx, nil, t.at)
	return err
}

// publishAt stores records with the position that follows them.
func (t *term) publishAt(ctx context.Context, records []events.Record, next position) (map[int]string, error) {
	encoded, err := bson.MarshalExtJSON(next, true, false)
	if err != nil {
		return nil, err
	}
	refusals, err := t.writer.Publish(ctx, records, encoded)
	if t.broken = err != nil; err == nil && len(refusals) == 0 {
		t.at, t.storedAt = next, time.Now()
	}
	return refusals, err
}

// publishSteps publishes each, or makes it a dead letter before the position passes it. advance moves a position on.
func (t *term) publishSteps(ctx context.Context, steps []step, advance func(*position, *step)) error {
	if len(steps) == 0 {
		return nil // or an idle entry would keep its largest buffer from being collected
	}
	var letters []state.Letter
	size := 0
	for i := range steps {
		size += len(steps[i].Event) + len(steps[i].After)/4
	}
	records, buffer := make([]events.Record, 0, len(steps)), buffers.Get().(*[]byte)
	*buffer = slices.Grow((*buffer)[:0], size)
	for i := range steps {
		if s, before := &steps[i], len(records); s.Operation != "" && !t.lettered[s.ID] {
			var err error
			if records, err = t.Entry.AppendRecords(records, buffer, s.Change); err != nil {
				letters = append(letters, letterFor(s.Change, "", err.Error()))
			}
			s.records = len(records) - before
		}
	}
	for len(steps) > 0 {
		if err := t.record(ctx, letters); err != nil {
			return err
		}
		next, taken, count, together := t.at, 0, 0, 0
		if len(records) > 0 {
			together = t.writer.Together(records)
		}
		for ; taken < len(steps) && (count < together || steps[taken].records == 0); taken++ {
			s := &steps[taken]
			advance(&next, s)
			count, next.Counts.Published = count+s.records, next.Counts.Published+int64(min(s.records, 1))
			next.Counts.Drops += s.counts.Drops
			next.Counts.MissingImages += s.counts.MissingImages
		}
		refusals, err := t.publishAt(ctx, records[:count], next)
		if err != nil {
			return err
		}
		if records, letters = dropRefused(steps, records, refusals); len(refusals) == 0 {
			steps, records = steps[taken:], records[count:]
		}
	}
	buffers.Put(buffer) // not after an error, when a client may still be sending from it
	return nil
}

// dropRefused takes out all records of each step that has a refused one, and returns its letter.
func dropRefused(steps []step, records []events.Record, refusals map[int]string) ([]events.Record, []state.Letter) {
	if len(refusals) == 0 {
		return records, nil
	}
	var kept []events.Record
	var letters []state.Letter
	first := 0
	for i := range steps {
		s, reason := &steps[i], ""
		own := records[first : first+s.records]
		for range own {
			reason, first = cmp.Or(reason, refusals[first]), first+1
		}
		if reason == "" {
			kept = append(kept, own...)
		} else {
			letters, s.records = append(letters, letterFor(s.Change, own[0].Topic, reason)), 0
		}
	}
	return kept, letters
}
