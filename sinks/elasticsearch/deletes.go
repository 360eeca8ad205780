package elasticsearch

import (
	"context"
	"hash/maphash"
	"slices"
	"sync"
	"time"

	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/sinks"
)

// recentDeletes remembers the deletes in an unpublished generation for [sinks.DeleteMemory] or longer. The server does
// too, but forgets them when a shard restarts or moves, and a copy's slow page would then bring a document back. The
// copy and the tail of a location share one writer. A nil value remembers nothing.
type recentDeletes struct {
	mu                sync.Mutex
	since             time.Time // when current was begun
	current, previous map[locationHash]sinks.Version
}

// locationHash takes less memory than a location, and is too long to collide.
type locationHash [2]uint64

var hashSeeds = [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}

func hashOf(l mapping.Location) locationHash {
	return locationHash{maphash.Comparable(hashSeeds[0], l), maphash.Comparable(hashSeeds[1], l)}
}

// add notes the deletes among the writes, before they are sent.
func (r *recentDeletes) add(writes []sinks.Write) {
	if r == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(r.since) > sinks.DeleteMemory {
		r.since, r.current, r.previous = time.Now(), map[locationHash]sinks.Version{}, r.current
	}
	for i := range writes {
		if write := &writes[i]; write.Version.IsDelete() {
			at := hashOf(write.Location)
			r.current[at] = max(r.current[at], write.Version)
		}
	}
}

// latest returns the highest version at which the location was deleted, or 0.
func (r *recentDeletes) latest(l mapping.Location) sinks.Version {
	if r == nil {
		return 0
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	at := hashOf(l)
	return max(r.current[at], r.previous[at])
}

// forgetDeletes follows publishing: only the tail writes then, in order.
func (w *writer) forgetDeletes(generation int64) {
	w.routesMu.Lock()
	defer w.routesMu.Unlock()
	if r, ok := w.routes[generation]; ok {
		r.deletes = nil
		w.routes[generation] = r
	}
}

// repeatOvertakenDeletes takes back the upserts that the server applied over a higher delete.
func (d *writeCall) repeatOvertakenDeletes(ctx context.Context, positions []int) error {
	var overtaken []int
	var versions []sinks.Version
	for _, i := range positions {
		if write := &d.writes[i]; d.results[i].Outcome == sinks.Applied && !write.Version.IsDelete() {
			if deleted := d.route.deletes.latest(write.Location); deleted > write.Version {
				overtaken, versions = append(overtaken, i), append(versions, deleted)
			}
		}
	}
	return d.deleteInstead(ctx, overtaken, versions, sinks.Result{Outcome: sinks.Superseded})
}

// deleteDropped deletes what is stored where a pipeline dropped a write. The write counts as refused, because a
// document may be absent only if a dead letter says so.
func (d *writeCall) deleteDropped(ctx context.Context, dropped []int) error {
	if slices.ContainsFunc(dropped, func(i int) bool { return d.writes[i].Version.IsDelete() }) {
		return errMalformedReply
	}
	var versions []sinks.Version
	for _, i := range dropped {
		versions = append(versions, d.writes[i].Version.AsDelete())
	}
	return d.deleteInstead(ctx, dropped, versions, sinks.Result{
		Outcome: sinks.Refused,
		Reason:  "the ingest pipeline dropped the document: to leave documents out, use the mapping's filter",
	})
}

// deleteInstead empties the locations of some writes. Each gets the result of its delete, or applied if that worked.
func (d *writeCall) deleteInstead(ctx context.Context, of []int, versions []sinks.Version, applied sinks.Result) error {
	if len(of) == 0 {
		return nil
	}
	deletes := &writeCall{sink: d.sink, route: d.route, results: make([]sinks.Result, len(of))}
	positions := make([]int, len(of))
	for n, i := range of {
		positions[n] = n
		deletes.writes = append(deletes.writes, sinks.Write{Location: d.writes[i].Location, Version: versions[n]})
	}
	if err := deletes.send(ctx, positions); err != nil {
		return err
	}
	for n, i := range of {
		if d.results[i] = deletes.results[n]; d.results[i].Outcome == sinks.Applied {
			d.results[i] = applied
		}
	}
	return nil
}
