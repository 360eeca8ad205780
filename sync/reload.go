package sync

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/sync/internal/lane"
)

// reloaded is the lanes with the mappings of the last Reload, so long after the service was made.
type reloaded struct {
	lanes []Lane
	after time.Duration
}

// configured returns the lanes with their current mappings. Their names and order never change.
func (s *Service) configured() []Lane {
	if latest := s.reloaded.Load(); latest != nil {
		return latest.lanes
	}
	return s.opts.Lanes
}

// Reload replaces the mappings by those that read returns for each lane's name. Where Run leads, it keeps the lease and
// adopts them as a start would, between two batches. If read fails or a mapping is not valid, the old ones go on, and
// Status shows the error until the next Reload, so it must hold no secret.
func (s *Service) Reload(read func() (map[string][]mapping.Definition, error)) error {
	mappings, err := read()
	opts := s.opts
	opts.Lanes = slices.Clone(opts.Lanes)
	for name := range mappings {
		if err == nil && !slices.ContainsFunc(opts.Lanes, func(l Lane) bool { return l.Name == name }) {
			err = fmt.Errorf("the new sink %s needs a restart", name)
		}
	}
	for i, l := range opts.Lanes {
		opts.Lanes[i].Mappings = mappings[l.Name]
	}
	if err = cmp.Or(err, opts.validate()); err != nil {
		s.reloadProblem.Store(new(err.Error()))
		s.opts.Logger.Error("the config was not reloaded, and the old one goes on", "error", err)
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.reloadProblem.Store(nil)
	s.reloaded.Store(&reloaded{lanes: opts.Lanes, after: time.Since(s.created)})
	for _, b := range s.running {
		b.reload(s.reloaded.Load())
	}
	s.opts.Logger.Info("config reloaded")
	return nil
}

func (s *Service) whyNotReloaded() string { return *cmp.Or(s.reloadProblem.Load(), new(string)) }

func (b *bid) reload(latest *reloaded) {
	if latest == nil || b.OneShot {
		return
	}
	for i, l := range b.lanes {
		l.Reload(lane.Reload{Mappings: latest.lanes[i].Mappings, After: latest.after})
	}
}
