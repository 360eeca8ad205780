package changestream

import "testing"

func TestOnlySmallEventsAreAskedForInLargerBatches(t *testing.T) {
	for _, c := range []struct {
		events, bytesEach int
		want              int32
	}{{0, 0, 4000}, {1, 400, 8000}, {4000, 400, 8000}, {4000, 1024, 4096}, {8000, 2000, 4000}, {1, 16 << 20, 4000}} {
		b := Batch{Events: make([]Event, c.events), bytes: c.events * c.bytesEach}
		if got := b.nextSize(); got != c.want {
			t.Errorf("after %d events of %d bytes it asks for %d, not %d", c.events, c.bytesEach, got, c.want)
		}
	}
}
