package sync

import (
	"cmp"
	"context"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/sinks"
	"github.com/driftless-sync/driftless/snapshot"
	"github.com/driftless-sync/driftless/sync/internal/plan"
)

// Outlook is what starting a service with these options would do to one target.
type Outlook struct {
	Mapping string `json:"mapping"`
	Sink    string `json:"sink"`
	// Snapshot says why a snapshot would start, and Hold why the mapping would be held. Either can be empty.
	Snapshot string `json:"snapshot,omitempty"`
	Hold     string `json:"hold,omitempty"`
	// Left marks a target that is not in the config, and would stay as it is.
	Left bool `json:"left,omitempty"`
}

// Outlooks compares the options with the state and the source's collections. It changes nothing, and asks no sink.
func (s *Service) Outlooks(ctx context.Context) (outlooks []Outlook, err error) {
	defer addAdvice(&err)
	if err := s.source.Inspect(ctx); err != nil {
		return nil, err
	}
	all, err := s.readCatalogs(ctx)
	if err != nil {
		return nil, err
	}
	for _, l := range s.configured() {
		catalog := s.afterStart(all, l)
		for _, target := range catalog.Targets {
			outlook := Outlook{Mapping: target.Definition.Name, Sink: l.Name, Left: target.Left}
			if reason := plan.WhyRebuild(&target, catalog.Layout); reason != nil {
				outlook.Snapshot = reason.Text
			}
			if !target.Left {
				if _, _, outlook.Hold, err = s.findObstacle(ctx, target.Definition, s.opts.EnableImages); err != nil {
					return nil, err
				}
			}
			outlooks = append(outlooks, outlook)
		}
	}
	return outlooks, nil
}

// afterStart returns a lane's catalog as a service with these options would first make it.
func (s *Service) afterStart(all catalogs, l Lane) *state.Catalog {
	catalog := cmp.Or(all[l.Name], &state.Catalog{}).Clone()
	if len(catalog.Leases) != s.opts.Partitions {
		catalog.Layout++
	}
	_, staged := l.Sink.(sinks.Stager)
	plan.Config{Mappings: l.Mappings, All: true, StartedAt: catalog.ConfigFrom, Staged: staged}.Adopt(catalog)
	return catalog
}

// findObstacle lists a mapping's collections and says what would hold it, with withImages as if all had them on.
func (s *Service) findObstacle(
	ctx context.Context, definition mapping.Definition, withImages bool,
) (m *mapping.Mapping, listed []snapshot.Collection, obstacle string, err error) {
	if m, err = mapping.Compile(definition); err == nil {
		listed, err = s.source.Collections(ctx, m)
	}
	for i := range listed {
		listed[i].Images = listed[i].Images || withImages
	}
	if err == nil {
		obstacle, err = s.source.Obstacle(ctx, m, listed)
	}
	return m, listed, obstacle, err
}
