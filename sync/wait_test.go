package sync

import (
	"errors"
	"testing"
)

func TestWaitBeyondTheLimitIsRefusedAtOnce(t *testing.T) {
	s := &Service{}
	s.waits.Store(MaxWaits)
	if err := s.Wait(t.Context(), Selection{}); !errors.Is(err, ErrTooManyWaits) || s.waits.Load() != MaxWaits {
		t.Errorf("got %v, and %d calls are counted", err, s.waits.Load())
	}
}
