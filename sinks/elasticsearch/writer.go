package elasticsearch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/driftless-sync/driftless/internal/retry"
	"github.com/driftless-sync/driftless/sinks"
)

// writer is one term of one partition.
type writer struct {
	sink *Sink
	term term

	// The turn of each kind of request guards the fields that follow it.
	aliasRequests  sharedRequests[aliasChange]
	aliasRevisions ownRevisions[string]

	catalogRequests  sharedRequests[*catalog]
	catalogRevisions ownRevisions[sequence]
	// lastCatalog is the last that was read or written, and is never changed.
	lastCatalog *catalog

	settingsRequests sharedRequests[map[*index]settings]
	// unansweredSettings holds the values that a request of this term may still set.
	unansweredSettings map[indexSetting]any

	mu sync.Mutex
	// locks is by owner.
	locks map[string]*sync.Mutex
	// replicasAwaited holds when each generation first lacked a replica.
	replicasAwaited map[int64]time.Time
	// owners holds the owner of every generation that has had an index or an entry during the term.
	owners map[int64]string

	routesMu sync.RWMutex
	routes   map[int64]route

	echoMu sync.Mutex
	// echo is what the partition's echo document held at echoSeq.
	echo    echo
	echoSeq sequence
	// unconfirmed holds the echoes sent since then whose outcome is unknown.
	unconfirmed []echo
}

// echo is a partition's document in the control index.
type echo struct {
	Echo string `json:"echo"`
	Term int64  `json:"term"`
}

// lock comes before a change of an owner's indexes, aliases or entries. Without it an index could get its copy settings
// after Publish has undone them, and several workers would create one index.
func (w *writer) lock(owner string) (unlock func()) {
	w.mu.Lock()
	lock := cmp.Or(w.locks[owner], new(sync.Mutex))
	w.locks[owner] = lock
	w.mu.Unlock()
	lock.Lock()
	return lock.Unlock
}

// maxPatterns keeps the request for an owner's indexes short.
const maxPatterns = 16

// readView reads a view of g's owner in which this writer's term is the current one. Every step of every mapping needs
// several, so views of the whole deployment would cost the square of their number. The caller locks the owner.
func (w *writer) readView(ctx context.Context, g sinks.Generation) (*view, error) {
	c, err := w.readCatalog(ctx, g.Owner)
	if err != nil {
		return nil, err
	}
	w.mu.Lock()
	if g.Number != 0 {
		w.owners[g.Number] = g.Owner
	}
	for number, e := range c.Generations {
		w.owners[number] = e.Owner
	}
	names := w.sink.names
	patterns := []string{names.control() + "*"}
	for number, owner := range w.owners {
		if owner == g.Owner {
			patterns = append(patterns, names.physical("*", number))
		}
	}
	w.mu.Unlock()
	if len(patterns) > maxPatterns {
		patterns = names.patterns()
	}
	v, err := w.sink.readIndexes(ctx, c, patterns)
	if err != nil {
		return nil, err
	}
	v.catalog.onlyOwner = g.Owner // it may have been read again
	v.isOthers = func(generation int64) bool {
		w.mu.Lock()
		defer w.mu.Unlock()
		owner, known := w.owners[generation]
		return known && owner != g.Owner
	}
	return v, w.checkTerm(v)
}

func (w *writer) checkTerm(v *view) error {
	if v.control == nil || !v.control.has(w.term.alias(v.control.name)) {
		return fmt.Errorf("%w: another leader took over, or %s was deleted", sinks.ErrFenced, v.names.control())
	}
	return nil
}

// update repeats a step, each time with a fresh view, for as long as it is overtaken. The caller locks the owner.
func (w *writer) update(ctx context.Context, g sinks.Generation, step func(*view) error) error {
	return retry.WhileOvertaken(ctx, func() error {
		v, err := w.readView(ctx, g)
		if err != nil {
			return err
		}
		return step(v)
	})
}

func (w *writer) echoID() string { return "echo-" + strconv.Itoa(w.term.partition) }

func (w *writer) readEcho(ctx context.Context) (e echo, at sequence, err error) {
	at, err = w.sink.readDocument(ctx, w.echoID(), &e)
	return e, at, err
}

// loadEcho reads the echo, and writes it back to prove that it is the current one.
func (w *writer) loadEcho(ctx context.Context) error {
	return retry.WhileOvertaken(ctx, func() (err error) {
		if w.echo, w.echoSeq, err = w.readEcho(ctx); err == nil {
			w.echoSeq, err = w.writeDocument(ctx, w.echoID(), w.echo, w.echoSeq)
		}
		return err
	})
}

// Echo implements [sinks.Writer].
func (w *writer) Echo(ctx context.Context, name string) error {
	w.echoMu.Lock()
	defer w.echoMu.Unlock()
	next := echo{Echo: name, Term: w.term.number}
	w.unconfirmed = append(w.unconfirmed, next)
	return retry.WhileOvertaken(ctx, func() error {
		at, err := w.writeDocument(ctx, w.echoID(), next, w.echoSeq)
		if err == nil {
			w.echo, w.echoSeq, w.unconfirmed = next, at, nil
		} else if errors.Is(err, retry.ErrOvertaken) {
			return cmp.Or(w.checkEcho(ctx), err)
		}
		return err
	})
}

// checkEcho fails unless the stored echo is the last one that this writer knows of, or an unconfirmed one.
func (w *writer) checkEcho(ctx context.Context) error {
	stored, at, err := w.readEcho(ctx)
	if err != nil {
		return err
	}
	if (stored != w.echo || at != w.echoSeq) && !slices.Contains(w.unconfirmed, stored) {
		return fmt.Errorf("%w: the record of the last checkpoint in %s was changed, restored or deleted",
			sinks.ErrFenced, w.sink.names.control())
	}
	w.echo, w.echoSeq = stored, at
	return nil
}
