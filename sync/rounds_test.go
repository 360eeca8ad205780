package sync

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/driftless-sync/driftless/internal/retry"
)

func TestCallersShareOnlyARoundThatBeginsAfterTheirCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var all rounds
		var begun atomic.Int64
		call := func(ctx context.Context) <-chan error {
			done := make(chan error, 1)
			go func() {
				done <- all.join(ctx, "key", func(ctx context.Context) error {
					return cmp.Or(retry.Sleep(ctx, time.Second), fmt.Errorf("round %d", begun.Add(1)))
				})
			}()
			synctest.Wait()
			return done
		}
		impatient, leave := context.WithCancel(t.Context())
		calls := []<-chan error{call(t.Context()), call(impatient), call(t.Context()), call(t.Context())}
		leave()
		for i, want := range []string{"round 1", "context canceled", "round 2", "round 2"} {
			if got := <-calls[i]; got.Error() != want {
				t.Errorf("call %d: got %v, want %s", i, got, want)
			}
		}

		alone, leave := context.WithCancel(t.Context())
		call(alone)
		leave()
		if synctest.Wait(); len(all.latest) > 0 {
			t.Error("a round goes on though its only caller has left")
		}
	})
}
