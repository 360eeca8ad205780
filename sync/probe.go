package sync

import (
	"context"
	"sync"
)

// Probe asks every sink what a term of the partition would ask it first, and returns the failures by sink. It shows
// that a sink can be reached and lets this process in, but not that it would take writes. It changes nothing.
func (s *Service) Probe(ctx context.Context, partition int) map[string]error {
	errs := make([]error, len(s.opts.Lanes))
	var probes sync.WaitGroup
	for i, l := range s.opts.Lanes {
		probes.Go(func() { _, errs[i] = l.Sink.Survey(ctx, partition) })
	}
	probes.Wait()
	failures := map[string]error{}
	for i, err := range errs {
		if err != nil {
			failures[s.opts.Lanes[i].Name] = err
		}
	}
	return failures
}
