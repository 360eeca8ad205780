package elasticsearch

import (
	"slices"
	"sync"

	"github.com/driftless-sync/driftless/internal/retry"
)

// sharedRequests lets the changes that wait at the same time go in one request. Each change of the cluster state costs
// the server time for every index that it has, so a request for each mapping would cost the square of their number.
type sharedRequests[T any] struct {
	// turn is held while a request is made.
	turn sync.Mutex
	mu   sync.Mutex
	next *sharedRequest[T]
}

type sharedRequest[T any] struct {
	changes []T
	sent    bool
	err     error
}

// send makes a change, and those that wait beside it. If they fail together, each is sent alone, so that the failure
// of one mapping, or the end of its context, is not another's.
func (s *sharedRequests[T]) send(change T, request func([]T) error) error {
	s.mu.Lock()
	if s.next == nil {
		s.next = &sharedRequest[T]{}
	}
	joined := s.next
	joined.changes = append(joined.changes, change)
	s.mu.Unlock()

	s.turn.Lock()
	defer s.turn.Unlock()
	if !joined.sent {
		s.mu.Lock()
		s.next = nil
		s.mu.Unlock()
		joined.sent, joined.err = true, request(joined.changes)
	}
	if joined.err != nil && len(joined.changes) > 1 {
		return request([]T{change})
	}
	return joined.err
}

// maxOwnRevisions bounds the memory of ownRevisions. A view that is older is read again.
const maxOwnRevisions = 1000

// ownRevisions is the latest run of compare-and-sets that one writer made with no other writer's between. A change that
// is built on any revision in it still holds for the latest, unless one of its subjects has changed since.
type ownRevisions[R comparable] struct {
	latest R
	// places has the place of each revision in the run, and changedAt that of the last one to change a subject.
	places    map[R]int
	changedAt map[string]int
}

// premise is the revision that a change is built on, and what it needs to be as it was then: its owner's part, and the
// names that it takes.
type premise[R comparable] struct {
	seen     R
	subjects []string
}

// compareAndSet has set replace the revision on which all the premises hold, or fails with retry.ErrOvertaken.
func (o *ownRevisions[R]) compareAndSet(premises []premise[R], set func(R) (next R, err error)) error {
	var from R
	var changed []string
	for i, p := range premises {
		place, own := o.places[p.seen]
		if own {
			p.seen = o.latest
		}
		if i > 0 && p.seen != from || slices.ContainsFunc(p.subjects, func(subject string) bool {
			return own && o.changedAt[subject] > place || slices.Contains(changed, subject)
		}) {
			return retry.ErrOvertaken
		}
		from, changed = p.seen, append(changed, p.subjects...)
	}
	next, err := set(from)
	if err != nil {
		return err
	}
	if o.places == nil || from != o.latest || len(o.places) > maxOwnRevisions {
		o.places, o.changedAt = map[R]int{from: 0}, map[string]int{}
	}
	place := len(o.places)
	o.latest, o.places[next] = next, place
	for _, subject := range changed {
		o.changedAt[subject] = place
	}
	return nil
}
