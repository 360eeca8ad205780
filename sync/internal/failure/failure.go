// Package failure decides what an error calls for: another try, a new snapshot or a person. It touches nothing.
package failure

import (
	"errors"
	"fmt"
	"time"

	"github.com/driftless-sync/driftless/internal/mongoerr"
	"github.com/driftless-sync/driftless/internal/source"
	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/sinks"
)

// MaxBackoff is the longest pause before a Transient failure is tried again.
const MaxBackoff = 5 * time.Second

// ErrFenceNeeded ends a term in which nothing is wrong, so that the next shuts out requests that went unanswered.
var ErrFenceNeeded = errors.New("a request got no answer, and must be kept from taking effect late")

// ErrReloaded ends a term in which nothing is wrong, so that the next adopts another config or request.
var ErrReloaded = errors.New("the config was reloaded")

// ErrSharedStore keeps two lanes from shutting each other out for ever.
var ErrSharedStore = errors.New("two sinks lead to one server")

// Class is what a failure calls for. A bad document is none of these: it is a sinks.Refused result, not an error.
type Class int

const (
	// Transient failures are retried with backoff. They include being fenced, which the next term sorts out.
	Transient Class = iota
	// HistoryLost means that the position has left the oplog.
	HistoryLost
	// Deposed means that the lease is gone.
	Deposed
	// Denied needs a person, but can pass while the process runs, as when a password is being rotated.
	Denied
	// Fatal needs a person and a restart.
	Fatal
)

// Classify decides on every failure that ends a term, a bid or a command. What concerns one generation alone, such as
// sinks.ErrNotOurs or snapshot.ErrReplaced, has become a hold or a gap before that.
func Classify(err error) Class {
	switch {
	case errors.Is(err, state.ErrDeposed):
		return Deposed
	case errors.Is(err, state.ErrNewerFormat), errors.As(err, new(source.UnfitError)):
		return Fatal
	case errors.Is(err, sinks.ErrDenied), errors.Is(err, ErrSharedStore),
		mongoerr.FailedLogin(err), mongoerr.Unauthorized(err):
		return Denied
	case mongoerr.HistoryLost(err):
		return HistoryLost
	}
	return Transient
}

// IsPermanent reports whether to stop rather than retry. waitOutDenial is for a service that was let in before.
func IsPermanent(err error, waitOutDenial bool) bool {
	class := Classify(err)
	return class == Fatal || class == Denied && !waitOutDenial
}

// WithAdvice adds the fix to MongoDB's refusals. The sinks word their own.
func WithAdvice(err error) error {
	switch {
	case errors.Is(err, errLogin), errors.Is(err, errRights):
	case mongoerr.FailedLogin(err):
		return fmt.Errorf("%w: %w", errLogin, err)
	case mongoerr.Unauthorized(err):
		return fmt.Errorf("%w: %w", errRights, err)
	}
	return err
}

var (
	errLogin = errors.New("MongoDB refused the login; check the user, password and authSource in source.uri and " +
		"state.uri")
	errRights = errors.New("the MongoDB user lacks a right; it needs read on the source and readWrite on the state " +
		"database, and `driftless check` names what is missing")
)
