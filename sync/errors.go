package sync

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"
	"go.mongodb.org/mongo-driver/v2/mongo"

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

const (
	codeUnauthorized         = 13
	codeAuthenticationFailed = 18
	codeNamespaceNotFound    = 26
	codeChangeStreamFatal    = 280
	codeHistoryLost          = 286
	codeAtlasError           = 8000
)

func classify(err error) class {
	var unfit unfitError
	switch {
	case errors.Is(err, state.ErrDeposed):
		return deposed
	case errors.Is(err, state.ErrNewerFormat), errors.As(err, &unfit):
		return fatal
	case errors.Is(err, sinks.ErrDenied), failedLogin(err), hasCode(err, codeUnauthorized):
		return denied
	case hasCode(err, codeHistoryLost):
		return historyLost
	case hasCode(err, codeChangeStreamFatal):
		return foreignToken
	}
	return transient
}

func isRejected(err error) bool { return errors.Is(err, snapshot.ErrRejected) }

func hasCode(err error, codes ...int) bool {
	var failure mongo.ServerError
	return errors.As(err, &failure) && slices.ContainsFunc(codes, failure.HasErrorCode)
}

// failedLogin goes by the text too, because the driver hides the server's error when the handshake fails.
func failedLogin(err error) bool {
	return err != nil && (hasCode(err, codeAuthenticationFailed) ||
		strings.Contains(err.Error(), "(AuthenticationFailed)") ||
		strings.Contains(err.Error(), "bad auth") && (hasCode(err, codeAtlasError) || strings.Contains(err.Error(), "AtlasError")))
}

// explain adds the fix to MongoDB's refusals. The sinks word their own.
func explain(err error) error {
	switch {
	case failedLogin(err):
		return fmt.Errorf("MongoDB refused the login; check the user, password and authSource in source.uri and state.uri: %w", err)
	case hasCode(err, codeUnauthorized):
		return fmt.Errorf("the MongoDB user lacks a right; it needs read on the source and readWrite on the state "+
			"database, and `driftless check` names what is missing: %w", err)
	}
	return err
}

// newBackoff paces every retry in the package.
func newBackoff(limit time.Duration) *backoff.ExponentialBackOff {
	return &backoff.ExponentialBackOff{
		InitialInterval: 50 * time.Millisecond, RandomizationFactor: 0.3, Multiplier: 2, MaxInterval: limit,
	}
}

const maxBackoff = 5 * time.Second

func sleep(ctx context.Context, duration time.Duration) error {
	timer := time.NewTimer(duration)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
