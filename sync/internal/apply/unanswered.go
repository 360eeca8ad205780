package apply

import (
	"hash/maphash"
	"sync"

	"github.com/driftless-sync/driftless/sinks"
	"github.com/driftless-sync/driftless/sync/internal/failure"
)

// maxUnanswered bounds the locations that a generation remembers. A new term forgets them.
const maxUnanswered = 100_000

var locationSeed = maphash.MakeSeed()

// unansweredWrites holds the locations of upserts that may still land, since their request got no answer.
//
// Such an upsert cannot replace a newer one. But the sink forgets deletes, so it could bring a deleted document back.
// Before one of these locations is deleted, a new term must therefore shut the request out.
type unansweredWrites struct {
	mu        sync.Mutex
	locations map[uint64]struct{}
}

func (u *unansweredWrites) add(writes []sinks.Write) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.locations == nil {
		u.locations = map[uint64]struct{}{}
	}
	for _, write := range writes {
		if !write.Version.IsDelete() {
			u.locations[maphash.Comparable(locationSeed, write.Location.Unrouted())] = struct{}{}
		}
	}
	if len(u.locations) > maxUnanswered {
		return failure.ErrFenceNeeded
	}
	return nil
}

// check comes before the writes are sent.
func (u *unansweredWrites) check(writes []sinks.Write) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	for _, write := range writes {
		if len(u.locations) > 0 && write.Version.IsDelete() {
			if _, found := u.locations[maphash.Comparable(locationSeed, write.Location.Unrouted())]; found {
				return failure.ErrFenceNeeded
			}
		}
	}
	return nil
}

// checkAll comes before documents are deleted by what the sink shows of them, which lacks those still on their way.
func (u *unansweredWrites) checkAll() error {
	u.mu.Lock()
	defer u.mu.Unlock()
	if len(u.locations) > 0 {
		return failure.ErrFenceNeeded
	}
	return nil
}
