package tail

import (
	"context"
	"reflect"
	"slices"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/sync/errgroup"

	"github.com/driftless-sync/driftless/internal/clustertime"
	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/sync/internal/apply"
	"github.com/driftless-sync/driftless/sync/internal/changestream"
	"github.com/driftless-sync/driftless/sync/internal/checkpoint"
	"github.com/driftless-sync/driftless/sync/internal/plan"
)

// A lane that is far behind does without post-images until it is nearlyCurrent.
const nearlyCurrent = time.Second

// streamMode is how the stream is read. A change of it opens the stream again, and has no effect on what is written.
type streamMode struct {
	behind bool
	poll   time.Duration
}

// after returns the mode that follows a batch.
//
// The poll interval changes only after an empty batch. Changing it reopens the stream, and a stream reopened right
// after an event cannot confirm that event's time until MongoDB's next write.
func (m streamMode) after(b changestream.Batch, poll time.Duration) streamMode {
	lag := time.Since(b.Position.CurrentAt)
	m.behind = lag > checkpoint.FarBehind || m.behind && lag > nearlyCurrent
	if len(b.Events) == 0 {
		m.poll = poll
	}
	return m
}

// Start opens the stream at the position that the term resumes from. now is the source's time.
func (t *Tail) Start(ctx context.Context, now bson.Timestamp, poll time.Duration) error {
	from := t.Checkpoints.Progress.Position().Time
	t.mode = streamMode{behind: !from.IsZero() && now.T > from.T+uint32(checkpoint.FarBehind.Seconds()), poll: poll}
	return t.cover(ctx, t.Catalog.Current())
}

// Follow makes the tail write to exactly those generations of a catalog in which this partition has a share. No copy
// of any other may be running.
//
// For a new generation the stream covers it, its Since is taken, that is committed, and only then is it written to. In
// any other order a change could fall between the tail and the copy, or a restart could take a later Since.
func (t *Tail) Follow(ctx context.Context, current *state.Catalog) error {
	if err := t.cover(ctx, current); err != nil {
		return err
	}
	progress := t.Checkpoints.Progress
	now := sync.OnceValues(func() (bson.Timestamp, error) { return t.Source.Now(ctx) })
	var generations, added []*apply.Generation
	byNumber, started := map[int64]*apply.Generation{}, false
	for target, record := range current.Generations() {
		g := t.Generation(record.Number)
		if target.Left || record.Stage < state.Copying {
			continue
		}
		if g == nil {
			m, err := t.Catalog.Compile(record.Definition)
			if err != nil {
				return err
			}
			if !t.Catalog.HasShare(m) {
				continue
			}
			if _, known := progress.CopyOf(record.Number); !known {
				if started, err = true, t.startPart(record, now); err != nil {
					return err
				}
			}
			g = t.newGeneration(target, record, m)
			added = append(added, g)
			t.Inspect(target.Owner)
		}
		generations, byNumber[record.Number] = append(generations, g), g
	}
	if err := t.replace(ctx, generations, added, byNumber); err != nil {
		return err
	}
	t.followed = current
	progress.KeepCopies(func(number int64) bool { return byNumber[number] != nil })
	t.addRefills()
	if started {
		return t.Checkpoints.Commit()
	}
	return nil
}

// replace opens the added generations, and returns once no job is writing to one that is let go.
func (t *Tail) replace(
	ctx context.Context, all, added []*apply.Generation, byNumber map[int64]*apply.Generation,
) error {
	var group errgroup.Group
	group.SetLimit(generationsAtOnce)
	for _, g := range added {
		group.Go(func() error { return g.Open(ctx) })
	}
	for _, g := range t.generations {
		if byNumber[g.InSink.Number] == nil {
			group.Go(func() error { return g.InTurn(ctx, func() error { return nil }) })
		}
	}
	if err := group.Wait(); err != nil {
		return err
	}
	t.generations = all
	t.byNumber.Store(&byNumber)
	return nil
}

// addRefills makes a job of each deleted index whose share this partition has yet to fill.
func (t *Tail) addRefills() {
	for _, g := range t.generations {
		for _, r := range g.Record.Load().Refills {
			if !slices.Contains(r.Done, t.Catalog.Partition.Index) {
				t.Checkpoints.Progress.AddJob(state.Job{
					Generation: g.InSink.Number, Kind: state.Refill, Index: r.Index, IndexID: r.ID, Since: time.Now(),
				})
			}
		}
	}
}

// cover opens the stream, or opens it again if the catalog or the mode calls for another.
func (t *Tail) cover(ctx context.Context, current *state.Catalog) error {
	var mappings []*mapping.Mapping
	for _, target := range current.Targets {
		for _, definition := range target.Definitions() {
			m, err := t.Catalog.Compile(definition)
			if err != nil {
				return err
			}
			if t.Catalog.HasShare(m) {
				mappings = append(mappings, m)
			}
		}
	}
	wanted := changestream.NewScope(mappings, t.Catalog.Partition, t.mode.behind)
	wanted.Poll = t.mode.poll
	if t.feed != nil && reflect.DeepEqual(t.scope, wanted) {
		return nil
	}
	t.Stop()
	progress := t.Checkpoints.Progress
	if wanted.Empty() {
		progress.Advance(state.Position{}, false)
		return nil
	}
	stream, err := t.Open(ctx, wanted, progress.Position())
	if err != nil {
		return err
	}
	progress.Advance(stream.Position(), false)
	t.feed, t.scope = changestream.StartFeed(ctx, stream), wanted
	return nil
}

// startPart gives the lane its part in a generation. If it should have had one already, its checkpoint is gone.
func (t *Tail) startPart(record *state.Generation, sourceTime func() (bson.Timestamp, error)) error {
	now, err := sourceTime()
	if err != nil {
		return err
	}
	progress := t.Checkpoints.Progress
	part := state.Copy{Generation: record.Number, Since: clustertime.Later(now, progress.Position().Through)}
	if record.Stage > state.Copying || record.Restores > 0 || record.HasPart(t.Catalog.Partition.Index) {
		part.Done = true
		gap := state.Reason{Cause: state.CauseHistoryLost, Text: "there is no checkpoint for this generation"}
		if err := t.Catalog.MarkGap(record.Number, gap, false); err != nil {
			return err
		}
	}
	progress.SetCopy(part)
	return nil
}

func (t *Tail) newGeneration(target *state.Target, record *state.Generation, m *mapping.Mapping) *apply.Generation {
	part, _ := t.Checkpoints.Progress.CopyOf(record.Number)
	g := &apply.Generation{
		InSink: target.InSink(record), Mapping: m, Since: part.Since, Record: t.Catalog.Track(target, record),
		Source: t.Source, Writer: t.Checkpoints.Writer, Letters: t.Letters(target.Owner, record.Number), Monitor: t.Monitor,
		Expires: t.Expires(target.InSink(record)), Models: t.Models,
	}
	if serving := plan.Replaced(target, record); serving != nil && !serving.Frozen {
		g.InSink.Replaces = serving.Number
	}
	if m.Exclusive() {
		g.Partition = t.Catalog.Partition
	}
	return g
}

// InspectUnknownUUIDs asks for an inspection wherever a collection has turned out not to be the recorded one.
func (t *Tail) InspectUnknownUUIDs() {
	for _, g := range t.generations {
		if g.SawUnknownUUID.Swap(false) {
			t.Inspect(g.InSink.Owner)
		}
	}
}
