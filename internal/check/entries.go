package check

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/events"
	"github.com/driftless-sync/driftless/internal/braces"
	"github.com/driftless-sync/driftless/internal/source"
)

// entry is one of events in one sink.
type entry struct {
	*target
	compiled *events.Entry
	// sizes holds, by topic, that of the largest sampled record. A topic that no document decides has one too.
	sizes map[string]int
}

func (c *Checker) entriesIn(sink string) []*entry {
	return slices.DeleteFunc(slices.Clone(c.entries), func(e *entry) bool { return e.sink != sink })
}

// sampleEntry looks at an entry's collections, and makes records of some of their documents.
func (c *Checker) sampleEntry(ctx context.Context, e *entry) error {
	if err := c.collections(ctx, e.target); err != nil {
		return err
	}
	if braces.Static(e.compiled.Topic) {
		e.sizes[e.compiled.Topic] = 0
	}
	for _, listed := range e.collections[:min(len(e.collections), sampleCollections)] {
		ns := listed.Namespace
		if !listed.Watchable() {
			continue
		}
		if e.compiled.UsesImages() && !listed.Images && !c.Config.Source.EnableImages {
			c.Add(Warning, topicImages, fmt.Sprintf("%s has no pre- and post-images, so the events of entry %s have null "+
				"for the document before a change, and after an update", ns, e.name), "set source.enable_images: true")
		}
		cursor, err := c.Clients.Source.Database(ns.DB).Collection(ns.Collection).Aggregate(ctx,
			bson.A{bson.M{"$sample": bson.M{"size": 1 + sampleSize/10/len(e.collections)}}})
		if err != nil {
			return err
		}
		var refusal error
		for cursor.Next(ctx) {
			// The largest event of a document has it twice.
			change := events.Change{Operation: events.Replace, Namespace: ns, After: cursor.Current}
			if change.Key = source.Stage("_id", cursor.Current.Lookup("_id")); e.compiled.UsesImages() {
				change.Before = cursor.Current
			}
			records, err := e.compiled.AppendRecords(nil, new([]byte), change)
			refusal = cmp.Or(refusal, err)
			for _, r := range records {
				e.sizes[r.Topic] = max(e.sizes[r.Topic], len(r.Key)+len(r.Value))
			}
		}
		if err := cmp.Or(cursor.Err(), cursor.Close(ctx)); err != nil {
			return err
		}
		if refusal != nil {
			c.Add(Warning, topicFields, fmt.Sprintf("events of %s would be dead letters of entry %s, as in: %v",
				ns, e.name, refusal), "correct the entry or the documents")
		}
	}
	return nil
}
