package elasticsearch

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"

	"github.com/driftless-sync/driftless/internal/retry"
	"github.com/driftless-sync/driftless/sinks"
)

// writer is one term of one partition.
type writer struct {
	sink *Sink
	term term

	// admin is held while this writer changes the catalog or aliases. Without it an index could get its copy settings
	// after Publish has undone them, and several workers would create one index.
	admin sync.Mutex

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

// readView reads a view in which this writer's term is the current one.
func (w *writer) readView(ctx context.Context) (*view, error) {
	v, err := w.sink.readView(ctx)
	if err != nil {
		return nil, err
	}
	return v, w.checkTerm(v)
}

func (w *writer) checkTerm(v *view) error {
	if v.control == nil || !v.control.has(w.term.alias(v.control.name)) {
		return fmt.Errorf("%w: another leader took over, or %s was deleted", sinks.ErrFenced, v.names.control())
	}
	return nil
}

// update repeats a step, each time with a fresh view, for as long as it is overtaken. The caller holds admin.
func (w *writer) update(ctx context.Context, step func(*view) error) error {
	return retry.WhileOvertaken(ctx, func() error {
		v, err := w.readView(ctx)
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

// Echo implements [sinks.Writer].
func (w *writer) Echo(ctx context.Context, name string) error {
	w.echoMu.Lock()
	defer w.echoMu.Unlock()
	next := echo{Echo: name, Term: w.term.number}
	return retry.WhileOvertaken(ctx, func() error {
		at, err := w.writeDocument(ctx, w.echoID(), next, w.echoSeq)
		switch {
		case err == nil:
			w.echo, w.echoSeq, w.unconfirmed = next, at, nil
		case errors.Is(err, retry.ErrOvertaken):
			if err := w.checkEcho(ctx); err != nil {
				return err
			}
		case !slices.Contains(w.unconfirmed, next):
			w.unconfirmed = append(w.unconfirmed, next)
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
		return fmt.Errorf("%w: the echo in %s was changed, restored or deleted",
			sinks.ErrFenced, w.sink.names.control())
	}
	w.echo, w.echoSeq = stored, at
	return nil
}

// Check implements [sinks.Writer]. A serving generation also counts as wiped when something else has taken one of its
// public names: readers no longer see it, and the rebuild will name the cause.
func (w *writer) Check(ctx context.Context, generations []sinks.Generation) ([]int64, error) {
	v, err := w.sink.readLightView(ctx)
	if err != nil {
		return nil, err
	}
	if err := w.checkTerm(v); err != nil {
		return nil, err
	}
	w.echoMu.Lock()
	err = w.checkEcho(ctx)
	w.echoMu.Unlock()
	if err != nil {
		return nil, err
	}
	var wiped []int64
	block := v.control.writeBlock()
	for _, g := range generations {
		if _, err := v.entry(g); err != nil {
			wiped = append(wiped, g.Number)
			continue
		}
		members, lost := v.members(g.Number)
		hidden := false
		for _, public := range slices.Sorted(maps.Keys(members)) {
			hidden = hidden || !members[public].has(public)
			if block == nil {
				block = members[public].writeBlock()
			}
		}
		var foreign map[string]foreignName
		if hidden && v.isServing(g.Number) && block == nil {
			if foreign, err = w.restoreAliases(ctx, g); err != nil {
				return nil, err
			}
		}
		if len(lost) > 0 || len(foreign) > 0 {
			wiped = append(wiped, g.Number)
		}
	}
	if len(wiped) > 0 {
		// A block is reported next time, once the caller has given these generations up.
		return wiped, nil
	}
	return nil, block
}

func (w *writer) restoreAliases(ctx context.Context, g sinks.Generation) (foreign map[string]foreignName, err error) {
	w.admin.Lock()
	defer w.admin.Unlock()
	err = w.update(ctx, func(v *view) (err error) {
		foreign, err = w.addMissingAliases(ctx, v, g)
		return err
	})
	return foreign, err
}

// writeBlock says why the index would refuse writes, if it would.
func (x *index) writeBlock() error {
	if x.isClosed() {
		return fmt.Errorf("the index %s is closed: open it", x.name)
	}
	if x.setting("blocks.read_only_allow_delete") == "true" {
		return fmt.Errorf("the index %s refuses writes (index.blocks.read_only_allow_delete): "+
			"free disk space on the search nodes, or remove the block", x.name)
	}
	for _, block := range []string{"blocks.write", "blocks.read_only"} {
		if x.setting(block) == "true" {
			return fmt.Errorf("the index %s refuses writes: remove its setting index.%s", x.name, block)
		}
	}
	return nil
}
