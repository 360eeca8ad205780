package sync

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/clustertime"
	"github.com/driftless-sync/driftless/internal/mongoerr"
	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/sinks"
	"github.com/driftless-sync/driftless/snapshot"
	"github.com/driftless-sync/driftless/sync/internal/plan"
)

// prepare finds the serving generation, and how far it has come.
func (e *explainer) prepare(ctx context.Context, want chosen) error {
	now, err := e.source.Now(ctx)
	if err != nil {
		return err
	}
	// A service that does not answer must not keep the explanation from those who need it most.
	briefly, cancel := context.WithTimeout(ctx, explainLimit)
	defer cancel()
	live, err := e.CatchUp(briefly)
	caughtUp := live && err == nil
	status, err := e.Status(ctx)
	if err != nil {
		return err
	}
	e.idle = slices.ContainsFunc(status.Partitions, func(p PartitionStatus) bool { return p.Leader == "" })
	e.status = status.Targets[slices.IndexFunc(status.Targets, func(t TargetStatus) bool {
		return t.Mapping == e.name && t.Sink == e.lane.Name
	})]
	all, err := e.readCatalogs(ctx)
	if err != nil {
		return err
	}
	e.target = cmp.Or(all.target(want), &state.Target{})
	g := cmp.Or(e.target.Published(), &state.Generation{Definition: want.definition})
	e.differsFromConfig, e.job.Generation = !plan.Equivalent(g.Definition, want.definition), e.target.InSink(g)
	if !e.differsFromConfig {
		e.job.Generation.Definition = want.definition // for its verify_ignore
	}
	var listed []snapshot.Collection
	if e.mapping, listed, _, err = e.findObstacle(ctx, g.Definition, true); err != nil {
		return err
	}
	e.job.Sources = slices.DeleteFunc(listed, func(c snapshot.Collection) bool { return !c.Source || !c.Watchable() })
	e.job.Mapping, e.job.Source, e.job.Letters = e.mapping, e.source.Reader, e.store.Letters(e.lane.Name, g.Number)
	e.job.WithVectors, e.job.Forgotten = e.models.WithStored, e.target.Forgets
	e.job.Sink, _ = e.lane.Sink.(sinks.Reader)
	if expirer, ok := e.lane.Sink.(sinks.Expirer); ok {
		e.expires = expirer.Expires(e.job.Generation)
	}
	if e.applied = now; !caughtUp || e.target.Paused {
		err = e.lowerToCheckpoints(ctx, g.Number)
	}
	return err
}

func (e *explainer) lowerToCheckpoints(ctx context.Context, generation int64) error {
	stored, err := e.store.Lanes(ctx)
	for _, l := range stored {
		if l.Sink != e.lane.Name || l.Partition >= e.opts.Partitions || l.Partition > 0 && !e.mapping.Exclusive() {
			continue
		}
		times := []bson.Timestamp{e.applied, l.Next.Position.Through}
		for _, job := range l.Next.Jobs {
			if job.Generation == generation && job.Replays() {
				times = append(times, clustertime.JustBefore(job.From))
			} else if job.Generation == generation {
				times = append(times, bson.Timestamp{})
			}
		}
		e.applied = slices.MinFunc(times, bson.Timestamp.Compare)
	}
	return err
}

// compareAll is the last step for a document that should be in the sink. It tells of the first location that differs.
func (e *explainer) compareAll(
	ctx context.Context, d state.Document, out snapshot.Output, version sinks.Version, x *Explanation,
) error {
	bodies, err := e.models.WithStored(ctx, e.mapping, [][]byte{out.Body})
	before := *x
	for i := 0; i < len(out.Locations) && err == nil && (i == 0 || x.Verdict == VerdictInSync); i++ {
		*x = before
		x.Location = out.Locations[i].String()
		err = e.compare(ctx, d, sinks.Write{
			Location: out.Locations[i], Version: version, Body: bodies[0], ExpiresAt: out.ExpiresAt,
		}, x)
	}
	return err
}

func (e *explainer) compare(ctx context.Context, d state.Document, wanted sinks.Write, x *Explanation) error {
	switch e.noteLag(x); {
	case e.job.Generation.Number == 0:
		e.endBehind(x, "no copy has been published yet")
		return nil
	case e.job.Generation.Definition.Format == mapping.FormatNone:
		x.end(VerdictInSync, "the application fills this key (mode: invalidate), so there is nothing to compare", "")
		return nil
	case e.job.Sink == nil:
		return errors.New("the sink cannot be read")
	}
	found, unseen, err := e.job.Compare(ctx, d, wanted)
	if err != nil {
		return err
	}
	if x.Fields = append(x.Fields, found.Fields...); found.Missing {
		return e.explainDifference(ctx, "the sink lacks it", x)
	}
	if found.Stale {
		return e.explainDifference(ctx, strings.TrimSuffix("the stored document differs in "+
			strings.Join(found.Fields, ", "), " in "), x)
	}
	reason := "the sink holds it as the mapping makes it"
	if wanted.ExpiresAt > 0 && found.Version == 0 {
		reason = "it is absent, as it expired at " + time.UnixMilli(wanted.ExpiresAt).UTC().Format(time.RFC3339)
	} else if len(unseen) > 0 {
		reasons := map[string]bool{}
		for omission := range unseen {
			reasons[omission.Reason] = true
		}
		reason = "no difference shows, but " + strings.Join(slices.Sorted(maps.Keys(reasons)), "; ")
	}
	x.step("sink", "%s", reason)
	x.end(VerdictInSync, reason, "")
	names, err := e.unreachable(ctx, e.job.Generation)
	for _, name := range names {
		if name.Index == wanted.Location.Index {
			x.end(VerdictDiffers, name.Problem, "")
		}
	}
	return err
}

// checkAbsent changes the verdict if the sink still holds a document that it should not.
func (e *explainer) checkAbsent(ctx context.Context, ns mapping.Namespace, document bson.Raw, x *Explanation) error {
	locations, _ := e.mapping.AppendLocations(nil, ns, document)
	if len(locations) > 0 {
		x.Location = locations[0].String()
	}
	// Unless the location is this document's alone, another may be there by right.
	if len(locations) == 0 || !e.mapping.Exclusive() || e.job.Sink == nil || e.job.Generation.Number == 0 {
		return nil
	}
	versions, err := e.job.Sink.Versions(ctx, e.job.Generation, locations)
	if err != nil || slices.Max(versions) == 0 {
		x.step("sink", "it is absent, as it should be")
		return err
	}
	e.noteLag(x)
	return e.explainDifference(ctx, "the sink still holds it, though "+x.Reason, x)
}

func (e *explainer) noteLag(x *Explanation) {
	if lag := e.status.LagSeconds; lag != nil {
		x.step("lag", "%s, in the phase %s", time.Duration(*lag*float64(time.Second)).Round(time.Millisecond), e.status.Phase)
	}
}

// explainDifference searches the oplog for a change that the target has yet to take.
func (e *explainer) explainDifference(ctx context.Context, difference string, x *Explanation) error {
	x.step("sink", "%s", difference)
	if e.status.Gapped || e.applied.IsZero() {
		e.endBehind(x, difference+", and the target is not complete")
		return nil
	}
	briefly, cancel := context.WithTimeout(ctx, explainLimit)
	defer cancel()
	pending := false
	err := e.Changes(briefly, e.applied, func(changed state.Document) {
		looksUp := func(join *mapping.Join) bool { return join.From == changed.Namespace.Collection }
		// Ids that are spelled alike, as 4 and "4", can have one location.
		isAsked := func(id bson.RawValue) bool { return mapping.Identity(id) == mapping.Identity(changed.ID) }
		if slices.ContainsFunc(e.ids, isAsked) || slices.ContainsFunc(e.mapping.Joins(), looksUp) {
			pending = true
			cancel()
		}
	})
	switch {
	case pending:
		e.endBehind(x, difference+", as a change is not applied yet")
	case err != nil && ctx.Err() == nil && (briefly.Err() != nil || mongoerr.HistoryLost(err)):
		e.endBehind(x, difference+", and the target is too far behind to tell whether a change is on its way")
	case err != nil:
		return err
	default:
		x.end(VerdictDiffers, difference+", and no change is on its way", "`driftless verify "+e.name+" --repair`")
	}
	return nil
}

func (e *explainer) endBehind(x *Explanation, reason string) {
	fix := "`driftless wait " + e.name + "`"
	switch status := e.status; {
	case status.Phase == PhasePaused:
		reason, fix = reason+": the mapping is paused", "`driftless resume "+e.name+"`"
	case status.Phase == PhaseHeld, status.Phase == PhaseWaiting && (status.Gapped || status.Generation == 0):
		reason, fix = reason+": the mapping is "+string(status.Phase), status.Reason
	case e.idle:
		reason, fix = reason+": no service is running", "`driftless run`"
	case status.Stuck != nil:
		reason, fix = reason+": the target is stuck", status.Stuck.Reason
	}
	x.end(VerdictBehind, reason, fix)
}
