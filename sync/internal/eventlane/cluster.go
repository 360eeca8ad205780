package eventlane

import (
	"context"
	"fmt"
	"slices"

	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/snapshot"
	"github.com/driftless-sync/driftless/sync/internal/changestream"
)

// knownCollection tells the cluster of a position from any other, since a stream that resumes by time opens on all.
type knownCollection struct {
	Namespace mapping.Namespace `bson:"namespace"`
	UUID      snapshot.UUID     `bson:"uuid"`
}

// findCollection gives the position one if it has none. What is listed now can only be dropped after the position.
func (t *term) findCollection(ctx context.Context) error {
	if t.at.Collection != (knownCollection{}) {
		return nil
	}
	listed, err := t.Source.Collections(ctx, t.Entry.Source)
	if i := slices.IndexFunc(listed, snapshot.Collection.Watchable); i >= 0 {
		t.at.Collection = knownCollection{listed[i].Namespace, listed[i].UUID}
	}
	return err
}

// checkCluster fails unless the position's collection is still there, or the oplog shows that it was.
func (t *term) checkCluster(ctx context.Context) error {
	known := t.at.Collection
	if known == (knownCollection{}) {
		return nil
	}
	listed, err := t.Source.CollectionsIn(ctx, t.Entry.Source, []string{known.Namespace.DB})
	if err != nil || slices.ContainsFunc(listed, func(c snapshot.Collection) bool { return c.UUID == known.UUID }) {
		return err
	}
	now, err := t.Source.Now(ctx)
	if err != nil {
		return err
	}
	seen := false
	err = t.read(ctx, t.at.Time, func(b changestream.Batch) bool {
		seen = slices.ContainsFunc(b.Events, func(e changestream.Event) bool {
			return e.UUID == known.UUID || e.Replaced == known.UUID
		})
		return !seen && b.Position.Through.Before(now)
	})
	if err != nil || seen {
		return err
	}
	return lostError(fmt.Sprintf("collection %s is missing or has another UUID, and the oplog shows no drop or rename "+
		"since %s: source.uri may lead to another cluster", known.Namespace, spell(t.at.Time)))
}
