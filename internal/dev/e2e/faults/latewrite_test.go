package faults

import (
	"slices"
	"sync/atomic"

	"github.com/driftless-sync/driftless/internal/dev/e2e/drill"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

// lateWrite is a bulk request that is kept back in the network.
type lateWrite struct {
	w       drill.World
	request atomic.Pointer[testenv.SearchRequest]
	gate    chan struct{}
}

// holdWrites keeps back the next request that writes one of the ids.
func holdWrites(w drill.World, proxy *testenv.SearchProxy, ids ...string) *lateWrite {
	late := &lateWrite{w: w, gate: make(chan struct{})}
	proxy.SetHook(func(r testenv.SearchRequest) (fault testenv.Fault) {
		wanted := slices.ContainsFunc(r.Items, func(item testenv.BulkItem) bool {
			return slices.Contains(ids, item.ID)
		})
		if wanted && late.request.CompareAndSwap(nil, &r) {
			fault.Hold = late.gate
		}
		return fault
	})
	return late
}

func (l *lateWrite) await() {
	l.w.Until("the write is in flight", func() bool { return l.request.Load() != nil })
}

func (l *lateWrite) release() { close(l.gate) }

// repeat delivers a copy of the request now, and returns when the server has answered.
func (l *lateWrite) repeat() {
	request := l.request.Load()
	l.w.Request(request.Method, request.Path, string(request.Body))
}
