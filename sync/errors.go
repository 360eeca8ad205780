package sync

import (
	"errors"
	"fmt"
	"time"

	"github.com/driftless-sync/driftless/internal/mongoerr"
	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/sinks"
	"github.com/driftless-sync/driftless/snapshot"
)

// ErrUsage marks an error in the arguments of a call, such as the name of a mapping that does not exist.
var ErrUsage = errors.New("bad usage")

type usageError string

func (e usageError) Error() string { return string(e) }
func (usageError) Unwrap() error   { return ErrUsage }

func usagef(format string, args ...any) error { return usageError(fmt.Sprintf(format, args...)) }

// unfitError is a server that Driftless cannot work with.
type unfitError string

func (e unfitError) Error() string { return string(e) }

// class is what a failure calls for. A bad document is none of these: it is a sinks.Refused result, not an error.
type class int

const (
	// transient failures are retried with backoff. They include being fenced, which the next term sorts out.
	transient class = iota
	// historyLost means that the position has left the oplog.
	historyLost
	// foreignToken means that the stream does not contain the resume token, so it must resume by time.
	foreignToken
	// deposed means that the lease is gone.
	deposed
	// denied needs a person, but can pass while the process runs, as when a password is being rotated.
	denied
	// fatal needs a person and a restart.
	fatal
)

// classify decides on every failure that ends a term, a bid or a command. What concerns one generation alone, such as
// sinks.ErrNotOurs or snapshot.ErrReplaced, has become a hold or a gap before that.
func classify(err error) class {
	var unfit unfitError
	switch {
	case errors.Is(err, state.ErrDeposed):
		return deposed
	case errors.Is(err, state.ErrNewerFormat), errors.As(err, &unfit):
		return fatal
	case errors.Is(err, sinks.ErrDenied), mongoerr.FailedLogin(err), mongoerr.Unauthorized(err):
		return denied
	case mongoerr.HistoryLost(err):
		return historyLost
	case mongoerr.ForeignToken(err):
		return foreignToken
	}
	return transient
}

func isRejected(err error) bool { return errors.Is(err, snapshot.ErrRejected) }

// explain adds the fix to MongoDB's refusals. The sinks word their own.
func explain(err error) error {
	switch {
	case mongoerr.FailedLogin(err):
		return fmt.Errorf("MongoDB refused the login; check the user, password and authSource in source.uri and "+
			"state.uri: %w", err)
	case mongoerr.Unauthorized(err):
		return fmt.Errorf("the MongoDB user lacks a right; it needs read on the source and readWrite on the state "+
			"database, and `driftless check` names what is missing: %w", err)
	}
	return err
}

// maxBackoff is the longest pause before a transient failure is tried again.
const maxBackoff = 5 * time.Second
