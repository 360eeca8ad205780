package retry

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"
)

func TestWhileOvertakenRepeatsOnlyALostRace(t *testing.T) {
	broken := errors.New("broken")
	for name, c := range map[string]struct {
		losses, tries int
		then, want    error
	}{
		"won in the end":  {losses: 3, tries: 4},
		"another failure": {losses: 1, then: broken, tries: 2, want: broken},
		"never won":       {losses: 1000, tries: maxOvertakings, want: ErrOvertaken},
	} {
		synctest.Test(t, func(t *testing.T) {
			tries := 0
			err := WhileOvertaken(t.Context(), func() error {
				if tries++; tries <= c.losses {
					return fmt.Errorf("writing: %w", ErrOvertaken)
				}
				return c.then
			})
			if tries != c.tries || !errors.Is(err, c.want) {
				t.Errorf("%s: %v after %d tries, want %v after %d", name, err, tries, c.want, c.tries)
			}
		})
	}
}

func TestBackoffLevelsOffAndStartsOver(t *testing.T) {
	b := NewBackoff(time.Second)
	for range 20 {
		b.Next()
	}
	if pause := b.Next(); pause < time.Second/2 || pause > 2*time.Second {
		t.Errorf("after many failures the pause is %s, and the limit a second", pause)
	}
	b.Reset()
	if pause := b.Next(); pause > 100*time.Millisecond {
		t.Errorf("after a success the pause is %s", pause)
	}
}

func TestSleepSaysWhyItWasCutShort(t *testing.T) {
	ctx, cancel := context.WithCancelCause(t.Context())
	cause := errors.New("the lease is gone")
	cancel(cause)
	if err := Sleep(ctx, time.Hour); !errors.Is(err, cause) {
		t.Errorf("got %v", err)
	}
}
