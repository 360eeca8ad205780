// Package reconcile does a lane's work between two batches. It inspects the source's collections, starts the
// generations, copies and steps that the catalog calls for, and serves the requests of commands. It creates, publishes
// and sweeps generations in the sink, but writes no document itself.
package reconcile

import (
	"cmp"
	"context"
	"log/slog"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/sinks"
	"github.com/driftless-sync/driftless/snapshot"
	"github.com/driftless-sync/driftless/sync/internal/catalog"
)

// Lane is the rest of the term. Its methods are called between batches.
type Lane interface {
	// Follow makes the tail write to exactly the generations of a catalog in which this partition has a share.
	Follow(ctx context.Context, current *state.Catalog) error
	// Parts is the number of partitions that copy a generation, or 0 if the tail does not write to it.
	Parts(generation int64) int
	// Passed reports whether the tail has come to a time, and Reached whether a generation has, with its jobs.
	Passed(at bson.Timestamp) bool
	Reached(generation int64, at bson.Timestamp) bool
	SetMaybeWrongCluster(generation int64, maybe bool)
	InspectUnknownUUIDs()
	// Rewrite has no answer while it has to be repeated.
	Rewrite(ctx context.Context, request state.Request) (*state.Answer, error)
	RetryLetters(ctx context.Context) error
	// Copy returns the job that copies a generation. DropPins follows if that was stopped for good.
	Copy(generation int64) func(context.Context) error
	DropPins(generation int64)
	CheckSink(ctx context.Context) error
}

// Source is the part of MongoDB that is inspected.
type Source interface {
	Now(ctx context.Context) (bson.Timestamp, error)
	Collections(ctx context.Context, m *mapping.Mapping) ([]snapshot.Collection, error)
	CollectionsIn(ctx context.Context, m *mapping.Mapping, databases []string) ([]snapshot.Collection, error)
	Prepare(ctx context.Context, m *mapping.Mapping, listed []snapshot.Collection, log *slog.Logger) (string, error)
}

// Store holds the requests and the dead letters.
type Store interface {
	Requests(ctx context.Context, sink string) ([]state.Request, error)
	Answer(ctx context.Context, id bson.ObjectID, answer state.Answer) error
	CountLetters(ctx context.Context, sink string, generation int64) (count int64, latest []state.Letter, err error)
	DropLetters(ctx context.Context, sink, owner string, below int64, keep []int64) error
}

// Reconciler lasts for one term. Only the tail's goroutine may use it.
type Reconciler struct {
	Lane    Lane
	Source  Source
	Store   Store
	Catalog *catalog.Catalog
	Sink    sinks.Sink
	Writer  sinks.Writer
	Jobs    *Jobs
	Pace    Pace
	Log     *slog.Logger

	// followed is the catalog that the tail was last fitted to.
	followed *state.Catalog
	// targets is by owner.
	targets map[string]*targetMemory
	// waiting holds the requests that are answered once the tail has reached their time.
	waiting []state.Request
}

// targetMemory is what a term knows of one target beyond the catalog.
type targetMemory struct {
	// inspectionDue asks for all collections to be inspected, and changed for those that events have named.
	inspectionDue bool
	changed       map[mapping.Namespace]bool
	// inspection is under way, or not yet judged. The last one of all collections has set the two flags.
	inspection                      *inspection
	wasInspected, maybeWrongCluster bool
	// missing has, for each known collection that is gone or another, the time at which that was noticed. If the tail
	// gets that far without a drop or rename, the source is not what it was.
	missing map[missingCollection]bson.Timestamp
	// rebuildAt is when to try again to start a generation that could not be started.
	rebuildAt time.Time
	// step is never cancelled, and a target has one at a time, so that the sink sees its generations created, published
	// and swept in order.
	step *job
	// stepAt has, by generation, when its last step began.
	stepAt map[int64]time.Time
	// published is the generation that this term has swept or republished.
	published int64
}

func (r *Reconciler) memoryOf(owner string) *targetMemory {
	if r.targets == nil {
		r.targets = map[string]*targetMemory{}
	}
	if r.targets[owner] == nil {
		r.targets[owner] = &targetMemory{
			inspectionDue: true, changed: map[mapping.Namespace]bool{}, missing: map[missingCollection]bson.Timestamp{},
			stepAt: map[int64]time.Time{},
		}
	}
	return r.targets[owner]
}

// plans reports whether this is the one partition that starts, publishes and sweeps generations.
func (r *Reconciler) plans() bool { return r.Catalog.Partition.Index == 0 }

// Poll picks up what other processes have recorded, and reconciles.
func (r *Reconciler) Poll(ctx context.Context) error {
	requests, err := r.Store.Requests(ctx, r.Catalog.Sink)
	if err != nil {
		return err
	}
	// The catalog is read second, so that it is no older than what a request refers to.
	if err := r.Catalog.Refresh(ctx); err != nil {
		return err
	}
	if err := r.follow(ctx); err != nil {
		return err
	}
	if err := r.serve(ctx, requests); err != nil {
		return err
	}
	if err := r.Lane.RetryLetters(ctx); err != nil {
		return err
	}
	if err := r.Reconcile(ctx); err != nil {
		return err
	}
	return r.AnswerWaiting(ctx)
}

// Reconcile brings the term into line with the catalog, and the catalog with the source. With nothing to do it does
// no I/O.
func (r *Reconciler) Reconcile(ctx context.Context) error {
	if err := r.follow(ctx); err != nil {
		return err
	}
	if err := r.inspectTargets(ctx); err != nil {
		return err
	}
	if r.plans() {
		if err := r.Catalog.DropExpired(); err != nil {
			return err
		}
	}
	if err := r.follow(ctx); err != nil {
		return err
	}
	r.startCopies(ctx)
	r.startSteps(ctx)
	return nil
}

// follow stops the copies that will never be published, and fits the tail to the catalog.
func (r *Reconciler) follow(ctx context.Context) error {
	current := r.Catalog.Current()
	if current == r.followed {
		return nil
	}
	byNumber := map[int64]*state.Generation{}
	for _, g := range current.Generations() {
		byNumber[g.Number] = g
	}
	partsCleared := map[int64]bool{}
	for target, was := range cmp.Or(r.followed, current).Generations() {
		if g := byNumber[was.Number]; g == nil {
			r.memoryOf(target.Owner).published = 0 // the sweep that follows a republishing deletes it
		} else if g.Restores != was.Restores || g.Rechecks != was.Rechecks {
			partsCleared[g.Number] = true
		}
	}
	for number, copying := range r.Jobs.copies {
		if g := byNumber[number]; g == nil || g.Gap != nil || partsCleared[number] {
			copying.cancel()
			<-copying.done
			delete(r.Jobs.copies, number)
			r.Lane.DropPins(number)
		}
	}
	r.followed = current
	return r.Lane.Follow(ctx, current)
}

func (r *Reconciler) startCopies(ctx context.Context) {
	for target, g := range r.followed.Generations() {
		if g.Stage == state.Copying && g.Gap == nil && !target.Paused && !g.HasPart(r.Catalog.Partition.Index) &&
			r.Jobs.copies[g.Number] == nil && r.Lane.Parts(g.Number) > 0 && r.memoryOf(target.Owner).inspected(g.Number) {
			r.Jobs.copies[g.Number] = r.Jobs.start(ctx, r.Lane.Copy(g.Number))
		}
	}
}
