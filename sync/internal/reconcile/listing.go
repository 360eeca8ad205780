package reconcile

import (
	"context"
	"fmt"
	"log/slog"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/snapshot"
	"github.com/driftless-sync/driftless/sync/internal/catalog"
	"github.com/driftless-sync/driftless/sync/internal/plan"
)

// inspection is one look at a target's collections. It is made beside the tail, which must not wait for hundreds of
// databases to be listed, and judged between two batches.
type inspection struct {
	// target is as it was before the listing, so a collection that the tail learns meanwhile is not missed in it.
	target *state.Target
	// databases, if set, are those that events have named, and the only ones to list.
	databases []string
	// forRebuild asks for the listing that a new generation needs.
	forRebuild bool
	job        *job

	done bool
	// before and after are times around the listings.
	before, after bson.Timestamp
	generations   []inspected
	rebuild       plan.Rebuild
}

// inspected is what was found for one generation.
type inspected struct {
	*state.Generation
	plan.Comparison
	obstacle string
}

func (i *inspection) run(ctx context.Context, source Source, known *catalog.Catalog, log *slog.Logger) (err error) {
	defer func() {
		if i.done = err == nil; !i.done {
			err = fmt.Errorf("reviewing mapping %s: %w", i.target.Definition.Name, err)
		}
	}()
	if i.forRebuild {
		if i.before, err = source.Now(ctx); err != nil {
			return err
		}
	}
	listings := map[*mapping.Mapping][]snapshot.Collection{}
	list := func(m *mapping.Mapping) (listed []snapshot.Collection, err error) {
		listed, found := listings[m]
		if !found && i.databases != nil {
			listed, err = source.CollectionsIn(ctx, m, i.databases)
		} else if !found {
			listed, err = source.Collections(ctx, m)
		}
		listings[m] = listed
		return listed, err
	}

	missing, maybeWrongCluster := false, false
	for n := range i.target.Generations {
		found := inspected{Generation: &i.target.Generations[n]}
		m, err := known.Compile(found.Definition)
		if err != nil {
			return err
		}
		if !known.HasShare(m) {
			continue
		}
		listed, err := list(m)
		if err != nil {
			return err
		}
		found.Comparison = plan.Compare(found.Generation, m, listed, i.databases)
		missing, maybeWrongCluster = missing || len(found.Missing) > 0, found.MaybeWrongCluster()
		if !maybeWrongCluster {
			if found.obstacle, err = source.Prepare(ctx, m, listed, log); err != nil {
				return err
			}
		}
		i.generations = append(i.generations, found)
	}
	if missing {
		// The listing may have shown a drop that came after the inspection began.
		if i.after, err = source.Now(ctx); err != nil {
			return err
		}
	}
	if !i.forRebuild {
		return nil
	}
	m, err := known.Compile(i.target.Definition)
	if err == nil {
		i.rebuild.Listed, err = list(m)
	}
	// Images are not turned on in what may be another cluster.
	if i.forRebuild = !maybeWrongCluster || i.target.Requested != nil; err == nil && i.forRebuild {
		i.rebuild.Hold, err = source.Prepare(ctx, m, i.rebuild.Listed, log)
	}
	return err
}
