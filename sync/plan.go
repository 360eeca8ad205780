package sync

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/sync/errgroup"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/sinks"
	"github.com/driftless-sync/driftless/sync/internal/plan"
)

// Action is what a start would do to a target.
type Action string

// The actions of a plan.
const (
	ActionNone    Action = "none"
	ActionCreate  Action = "create"
	ActionRebuild Action = "rebuild"
	// ActionSettings takes effect in place, and ActionRestore serves a copy that was kept.
	ActionSettings Action = "settings"
	ActionRestore  Action = "restore"
	// ActionOrphan leaves a target that is not in the options as it is.
	ActionOrphan Action = "orphan"
)

// TargetPlan is what starting a service with these options would do to one mapping in one sink.
type TargetPlan struct {
	Mapping string `json:"mapping"`
	Sink    string `json:"sink"`
	Action  Action `json:"action"`
	// Reasons says what causes the action, and Notes what would keep it from finishing by itself.
	Reasons []string `json:"reasons"`
	Notes   []string `json:"notes,omitempty"`
	// DocumentsNow and DocumentsAfter are nil where they could not be found in time.
	DocumentsNow   *int64 `json:"documents_now"`
	DocumentsAfter *int64 `json:"documents_after"`
	NowEstimated   bool   `json:"documents_now_estimated"`
	AfterEstimated bool   `json:"documents_after_estimated"`
	// TextsToEmbed counts those that have no stored vector, where a mapping that embeds would be copied.
	TextsToEmbed   *int64       `json:"texts_to_embed,omitempty"`
	TextsEstimated bool         `json:"texts_to_embed_estimated,omitempty"`
	Samples        []PlanSample `json:"samples"`
}

// PlanSample is one document by the definition that serves, and by the new one. It is nil by one that does not read it.
type PlanSample struct {
	Before *Preview `json:"before"`
	After  *Preview `json:"after"`
}

const plansAtOnce = 8

// Plan says what starting a service with these options would do to the named mappings, or to all and to those that it
// lacks. It changes nothing, and takes seconds whatever the size of a collection.
func (s *Service) Plan(ctx context.Context, mappings []string) (plans []TargetPlan, err error) {
	defer addAdvice(&err)
	if err := s.source.Inspect(ctx); err != nil {
		return nil, err
	}
	all, err := s.readCatalogs(ctx)
	if err != nil {
		return nil, err
	}
	changes, err := s.changes(ctx, all)
	if err != nil {
		return nil, err
	}
	changes = slices.DeleteFunc(changes, func(c change) bool {
		return len(mappings) > 0 && !slices.Contains(mappings, c.after.Definition.Name)
	})
	for _, name := range mappings {
		if !slices.ContainsFunc(changes, func(c change) bool { return c.after.Definition.Name == name }) {
			_, _, err := s.choose(Selection{Mappings: []string{name}})
			return nil, err
		}
	}
	plans = make([]TargetPlan, len(changes))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(plansAtOnce)
	for i, c := range changes {
		group.Go(func() error {
			plans[i] = c.decide()
			return s.measure(ctx, c, &plans[i])
		})
	}
	return plans, group.Wait()
}

// change is a target before and after a start. A new one is empty before.
type change struct {
	// lane has no Sink if the options lack it.
	lane          Lane
	before, after *state.Target
	layout        int64
}

func (s *Service) changes(ctx context.Context, all catalogs) (changes []change, _ error) {
	lanes := slices.Clone(s.configured())
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if !slices.ContainsFunc(lanes, func(l Lane) bool { return l.Name == name }) {
			lanes = append(lanes, Lane{Name: name})
		}
	}
	stored, err := s.store.Lanes(ctx)
	if err != nil {
		return nil, err
	}
	oldest := s.oldestOplogEntry(ctx)
	for _, l := range lanes {
		before := cmp.Or(all[l.Name], &state.Catalog{})
		gap, err := s.foreseeGap(ctx, l, stored, oldest)
		if err != nil {
			return nil, err
		}
		after := s.afterStart(all, l)
		for _, g := range after.Generations() {
			if gap != "" {
				g.MarkGap(state.Reason{Text: gap})
			}
		}
		for i := range after.Targets {
			c := change{lane: l, before: &state.Target{}, after: &after.Targets[i], layout: after.Layout}
			if i < len(before.Targets) {
				c.before = &before.Targets[i]
			}
			changes = append(changes, c)
		}
	}
	return changes, nil
}

// foreseeGap says why a lane's next term would find that it has missed changes, or is empty.
func (s *Service) foreseeGap(ctx context.Context, l Lane, stored []state.Lane, oldest bson.Timestamp) (string, error) {
	if slices.ContainsFunc(stored, func(lane state.Lane) bool {
		at := lane.Next.Position.Time
		return lane.Sink == l.Name && lane.Partition < s.opts.Partitions && !at.IsZero() && at.Before(oldest)
	}) {
		return "the last checkpoint has left the oplog", nil
	}
	echoer, ok := l.Sink.(sinks.Echoer)
	if !ok {
		return "", nil
	}
	unechoed, err := s.store.UnechoedLanes(ctx, l.Name, echoer)
	if err != nil {
		return "", fmt.Errorf("%s: %w", l.Name, err)
	}
	if slices.ContainsFunc(unechoed, func(lane state.Lane) bool { return lane.Partition < s.opts.Partitions }) {
		return "the sink does not hold the last checkpoint: it is another server, or was flushed or restored", nil
	}
	return "", nil
}

func (c change) decide() TargetPlan {
	p := TargetPlan{Mapping: c.after.Definition.Name, Sink: c.lane.Name, Reasons: []string{}, Samples: []PlanSample{}}
	serving, newest, rebuild := c.before.Published(), c.after.Newest(), plan.WhyRebuild(c.after, c.layout)
	var rebuilding, inPlace []string
	if serving != nil {
		rebuilding, inPlace = plan.ChangedKeys(serving.Definition, c.after.Definition)
	}
	for _, key := range rebuilding {
		p.Reasons = append(p.Reasons, key+" has changed")
	}
	for _, key := range inPlace {
		if len(rebuilding) > 0 {
			key += ", which alone needs no rebuild,"
		}
		p.Reasons = append(p.Reasons, key+" has changed")
	}
	switch {
	case c.after.Left:
		p.Action, p.Reasons = ActionOrphan, []string{"it is not in the config"}
		p.Notes = []string{fmt.Sprintf("it stays as it is until `driftless retire %s --sink %s`", p.Mapping, p.Sink)}
	case serving == nil:
		p.Action, p.Reasons = ActionCreate, []string{"it has not been published yet"}
	case rebuild != nil:
		if p.Action = ActionRebuild; len(rebuilding) == 0 && rebuild.Text != plan.MappingChanged {
			p.Reasons = append(p.Reasons, rebuild.Text)
		} else if len(rebuilding) == 0 {
			p.Reasons = append(p.Reasons, "the rebuild that is given up has overwritten a part of it")
		}
	case newest.Number != serving.Number && newest.Restores > 0:
		p.Action = ActionRestore
	case newest.Number != serving.Number:
		p.Action, p.Reasons = ActionRebuild, append(p.Reasons, "it has begun already: "+newest.Reason.Text)
	case len(inPlace) > 0:
		p.Action = ActionSettings
	default:
		p.Action = ActionNone
	}
	if was := c.before.Newest(); was != nil && !slices.Contains(c.after.Numbers(), was.Number) {
		p.Notes = append(p.Notes, "the rebuild that has begun is cancelled, and its copy deleted")
	}
	if c.after.Paused {
		p.Notes = append(p.Notes, "it is paused, so nothing is written until `driftless resume "+p.Mapping+"`")
	}
	return p
}
