package sync

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/braces"
	"github.com/driftless-sync/driftless/internal/retry"
	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/sinks"
	"github.com/driftless-sync/driftless/snapshot"
	"github.com/driftless-sync/driftless/sync/internal/apply"
	"github.com/driftless-sync/driftless/sync/internal/changestream"
	"github.com/driftless-sync/driftless/sync/internal/plan"
)

// verifiedLane is the verify.Lane of one generation, reached through requests.
type verifiedLane struct {
	*command
	lane       Lane
	generation int64
	mapping    *mapping.Mapping
	expires    bool
	// idle is set once a partition was found to have no process.
	idle bool
}

func (v *verifiedLane) CatchUp(ctx context.Context) (bool, error) {
	live, err := v.catchUp(ctx, state.Reach, []Lane{v.lane})
	v.idle = v.idle || !live
	return live, err
}

func (v *verifiedLane) Changes(ctx context.Context, after bson.Timestamp, visit func(state.Document)) error {
	now, err := v.source.Now(ctx)
	if err != nil || !now.After(after) {
		return err
	}
	keysOnly := changestream.NewScope([]*mapping.Mapping{v.mapping}, snapshot.Partition{}, true)
	keysOnly.PreImages, keysOnly.PostImages, keysOnly.UpdateDescriptions = false, false, v.mapping.LeavesFieldsOut()
	from := state.Position{Time: bson.Timestamp{T: after.T, I: after.I + 1}}
	s, err := v.openStream(ctx, keysOnly, from)
	if err != nil {
		return err
	}
	defer s.Close(ctx)
	for s.Position().Through.Before(now) {
		b, err := s.Next(ctx)
		if err != nil {
			return err
		}
		for _, e := range b.Events {
			// An update that the tail passes over would not have mended a difference, so it excuses none.
			id := e.Key.Lookup("_id")
			skipped := apply.SkipsJoined(v.mapping, false, &e) &&
				(!v.mapping.Matches(e.Namespace) || apply.SkipsSource(v.mapping, v.expires, &e))
			if e.ChangesDocument() && !id.IsZero() && !skipped {
				visit(state.Document{Namespace: e.Namespace, ID: id})
			}
		}
	}
	return nil
}

// checkNames records the names under which readers do not find the generation, and returns which indexes that hides.
func (v *verifiedLane) checkNames(
	ctx context.Context, g sinks.Generation, configured mapping.Definition, result *Verification,
) (hidden func(index string) bool, err error) {
	built, wanted := g.Definition.Index, configured.Index
	if configured.Format != mapping.FormatSearch {
		built, wanted = g.Definition.Key, configured.Key
	}
	if braces.Normalize(built) != braces.Normalize(wanted) {
		result.Unreachable = []string{fmt.Sprintf("the config names %q, but the published copy is under %q: "+
			"`driftless run --once` builds the new one, or says why it cannot", wanted, built)}
		// Two templates may give the same names, so only a fixed name surely finds nothing.
		return func(index string) bool { return braces.Static(wanted) && index != wanted }, nil
	}
	names, err := v.unreachable(ctx, g)
	hiding := map[string]bool{}
	for _, name := range names {
		result.Unreachable, hiding[name.Index] = append(result.Unreachable, name.Problem), name.Hidden
	}
	return func(index string) bool { return hiding[index] }, err
}

// unreachable gives a running lane time: it names an index just after creating it, and puts a lost name back at its
// next check of the sink.
func (v *verifiedLane) unreachable(ctx context.Context, g sinks.Generation) ([]sinks.Unreachable, error) {
	const patience, pause = 5 * time.Second, 500 * time.Millisecond
	auditor, ok := v.lane.Sink.(sinks.Auditor)
	if !ok {
		return nil, nil
	}
	for began := time.Now(); ; {
		names, err := auditor.Unreachable(ctx, g)
		hidden := slices.ContainsFunc(names, func(u sinks.Unreachable) bool { return u.Hidden })
		if err != nil || !hidden || time.Since(began) > patience {
			return names, err
		}
		if live, err := v.CatchUp(ctx); err != nil || !live {
			return names, err
		}
		if err := retry.Sleep(ctx, pause); err != nil {
			return nil, err
		}
	}
}

// keptCollections returns the generation's collections that a listing lacks. It first lets the lane catch up with the
// listing, or it might not know of one yet, and a repair would take that one's documents for extras.
func (v *verifiedLane) keptCollections(ctx context.Context, listed []snapshot.Collection) ([]mapping.Namespace, error) {
	if _, err := v.CatchUp(ctx); err != nil {
		return nil, err
	}
	catalog, err := v.store.Catalog(ctx, v.lane.Name, 0)
	if err != nil {
		return nil, err
	}
	_, generation := catalog.Generation(v.generation)
	if generation == nil {
		return nil, errors.New("the generation was replaced")
	}
	kept := plan.Compare(generation, v.mapping, listed, nil).Missing
	for _, known := range generation.Collections {
		if known.Gone() {
			kept = append(kept, known.Namespace)
		}
	}
	return kept, nil
}

// Rewrite hands each document to the partition that owns it, whose tail alone can order the write. Any may delete.
func (v *verifiedLane) Rewrite(
	ctx context.Context, documents []state.Document, locations []mapping.Location, at bson.Timestamp,
) error {
	requests := []state.Request{{Documents: documents, Locations: locations}}
	if v.opts.Partitions > 1 && v.mapping.Exclusive() && len(documents) > 0 {
		requests = make([]state.Request, v.opts.Partitions)
		requests[0].Locations = locations
		for partition := range requests {
			var err error
			if requests[partition].Documents, err = v.share(ctx, documents, partition); err != nil {
				return err
			}
		}
	}
	for partition := range requests {
		r := &requests[partition]
		r.Kind, r.Sink, r.Partition, r.Generation, r.Time = state.Rewrite, v.lane.Name, partition, v.generation, at
	}
	return v.ask(ctx, requests)
}

// share returns those of the documents that exist and belong to a partition.
func (v *verifiedLane) share(
	ctx context.Context, documents []state.Document, partition int,
) (own []state.Document, err error) {
	ids := map[mapping.Namespace][]bson.RawValue{}
	for _, document := range documents {
		ids[document.Namespace] = append(ids[document.Namespace], document.ID)
	}
	for ns, some := range ids {
		q := snapshot.Query{Namespace: ns, Partition: snapshot.Partition{Index: partition, Count: v.opts.Partitions}}
		err := v.source.Search(ctx, q, snapshot.Search{Selector: mapping.OneOf("_id", some)}, func(found []bson.Raw) error {
			for _, document := range found {
				own = append(own, state.Document{Namespace: ns, ID: document.Lookup("_id")})
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return own, nil
}
