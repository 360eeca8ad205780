package copier

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/snapshot"
	"github.com/driftless-sync/driftless/sync/internal/apply"
	"github.com/driftless-sync/driftless/sync/internal/checkpoint"
)

func TestTheSizeOfTheNextRange(t *testing.T) {
	const ms, documentBytes = time.Millisecond, 2048
	for name, c := range map[string]struct {
		cuts    []time.Duration
		copying time.Duration
		want    int
	}{
		"a near source":                {[]time.Duration{ms}, ms, 512},
		"a near source, once slow":     {[]time.Duration{ms, 90 * ms}, ms, 512},
		"a source some way off":        {[]time.Duration{9 * ms}, ms, 1024},
		"a far source":                 {[]time.Duration{90 * ms}, ms, 2048},
		"a far source and a slow sink": {[]time.Duration{90 * ms}, 2 * rangeDuration, firstRangeSize / 2},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				w := &watermark{progress: checkpoint.NewProgress(state.Checkpoint{}), maxSize: maxRangeSize}
				for _, cut := range c.cuts {
					size := w.nextSize()
					time.Sleep(cut)
					w.finish(w.begin(mapping.Namespace{}, snapshot.Span{}),
						apply.Copied{Documents: size, Bytes: size * documentBytes, Took: c.copying})
				}
				if got := w.nextSize(); got != c.want {
					t.Errorf("it has %d documents, want %d", got, c.want)
				}
			})
		})
	}
}
