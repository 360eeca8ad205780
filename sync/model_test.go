package sync

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"iter"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/sinks"
	"github.com/driftless-sync/driftless/snapshot"
)

var modelSeeds = flag.Int("model.seeds", 600, "interleavings to try for each mapping of the model test")

// TestEveryInterleavingEndsExact runs the real tail, copy and checkpoint logic against the model, under writes, kills,
// lost requests that land later, lagging reads, and pauses longer than the sink remembers deletes.
func TestEveryInterleavingEndsExact(t *testing.T) {
	onlyActive := toBSON(bson.M{"active": true})
	for name, definition := range map[string]mapping.Definition{
		"by id":             {Key: "{{_id}}"},
		"by id, filtered":   {Key: "{{_id}}", Filter: onlyActive},
		"by sku and id":     {Key: "{{sku}}:{{_id}}"},
		"by sku":            {Key: "{{sku}}"},
		"by sku, filtered":  {Key: "{{sku}}", Filter: onlyActive},
		"by both, filtered": {Key: "{{sku}}:{{_id}}", Filter: onlyActive},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			definition.Name, definition.Collections, definition.Format = "items", []string{"shop.items"}, mapping.FormatJSON
			m, err := mapping.Compile(definition)
			if err != nil {
				t.Fatal(err)
			}
			synctest.Test(t, func(t *testing.T) {
				// The first seeds are rare interleavings that once went wrong.
				seeds := []uint64{455, 1941, 6274}
				for seed := range uint64(*modelSeeds) {
					seeds = append(seeds, seed)
				}
				for _, seed := range seeds {
					if diff := newSimulation(m, seed).run(); diff != "" {
						t.Fatalf("seed %d (-want +got):\n%s", seed, diff)
					}
				}
			})
		})
	}
}

// simulation is one process, term after term, under a seeded scheduler.
type simulation struct {
	*world
	mapping    *mapping.Mapping
	checkpoint state.Checkpoint
	progress   *progress
	threads    []*thread
	failed     bool
	copying    int
}

type thread struct {
	resume func() (struct{}, bool)
	kill   func()
	// weight is how often it is scheduled, so that some threads crawl while others race.
	weight int
}

func newSimulation(m *mapping.Mapping, seed uint64) *simulation {
	w := &world{
		random:  rand.New(rand.NewPCG(seed, 0)),
		history: []map[int32]modelDocument{{}}, filtered: m.NeedsRead(),
		entries: map[mapping.Location]modelEntry{}, letters: map[int32]sinks.Version{}, faulty: true,
	}
	w.images = m.NeedsPreImage() || w.chance(50)
	s := &simulation{world: w, mapping: m}
	for range 2 * modelIDs {
		s.mutate()
	}
	since := modelTime(w.now())
	s.checkpoint = state.Checkpoint{Position: state.Position{Through: since}, Copies: []state.Copy{{Generation: 1, Since: since}}}
	return s
}

func (s *simulation) mutate() {
	var ids []int32
	var documents []*modelDocument
	for len(ids) == 0 || s.chance(20) {
		document := &modelDocument{
			ID: s.random.Int32N(modelIDs), SKU: []string{"a", "b", "c", "d", "e", ""}[s.random.IntN(6)],
			Active: s.chance(75), Bad: s.chance(15), N: s.random.IntN(1000),
		}
		if ids = append(ids, document.ID); s.chance(35) {
			document = nil
		}
		documents = append(documents, document)
	}
	s.commit(ids, documents)
}

func (s *simulation) run() (diff string) {
	s.beginTerm()
	for range 10 + s.random.IntN(120) {
		switch roll := s.random.IntN(100); {
		case roll < 12:
			s.mutate()
		case roll < 18:
			s.checkpoint = s.progress.checkpoint()
		case roll < 23:
			time.Sleep(sinks.DeleteMemory + time.Second)
		case roll < 24:
			s.beginTerm()
		default:
			s.step()
		}
	}

	s.faulty = false
	s.separateDuplicates()
	for s.failed || s.copying > 0 || !s.progress.reached(modelTime(s.now())) {
		if s.step(); s.chance(3) {
			time.Sleep(sinks.DeleteMemory + time.Second)
		}
	}
	s.stopThreads()
	time.Sleep(sinks.DeleteMemory + time.Second)
	s.deliverLost()
	return s.compare()
}

func (s *simulation) step() {
	if s.failed {
		s.stopThreads()
		s.checkpoint = s.progress.checkpoint()
		s.beginTerm()
	}
	if s.chance(5) {
		s.deliverLost()
	}
	if chosen := s.threads[s.random.IntN(len(s.threads))]; s.random.IntN(10) < chosen.weight {
		chosen.resume()
	}
}

func (s *simulation) deliverLost() {
	for _, request := range s.lost {
		_, _ = s.land(request.term, request.writes, false)
	}
	s.lost = nil
}

func (s *simulation) stopThreads() {
	for _, running := range s.threads {
		running.kill()
	}
	s.threads = nil
}

func (s *simulation) spawn(work func(context.Context) error) {
	resume, kill := iter.Pull(func(yield func(struct{}) bool) {
		if err := work(context.WithValue(context.Background(), yieldKey{}, yield)); err != nil {
			s.failed = true
		}
	})
	s.threads = append(s.threads, &thread{resume: resume, kill: kill, weight: 1 + s.random.IntN(10)})
}

// beginTerm starts from the last checkpoint. What the last term has in flight gets one more chance before the fence.
func (s *simulation) beginTerm() {
	s.stopThreads()
	if s.chance(50) {
		time.Sleep(sinks.DeleteMemory + time.Second)
		s.deliverLost()
	}
	s.term++
	s.failed, s.copying, s.progress = false, 0, newProgress(s.checkpoint)
	s.progress.see(modelTime(s.now()))

	part, _ := s.progress.copyOf(1)
	a := actor{world: s.world, ownTerm: s.term}
	r := &replica{
		generation: sinks.Generation{Number: 1, Definition: s.mapping.Definition()}, mapping: s.mapping, since: part.Since,
		source: a, writer: a, letters: a, monitor: newMonitor(slog.New(slog.DiscardHandler)),
	}
	r.record.Store(&state.Generation{Collections: []state.Collection{{Namespace: modelNamespace}}})
	r.lettered.Store(len(s.letters) > 0)
	s.spawn(func(ctx context.Context) error { return s.tail(ctx, r) })

	mark, from := &watermark{progress: s.progress, part: part}, int32(0)
	if !part.From.IsZero() {
		from = part.From.Int32()
	}
	for ; from < modelIDs; from += 2 {
		pending := mark.begin(modelNamespace, snapshot.Span{From: modelID(from), To: modelID(from + 2)})
		s.copying++
		s.spawn(func(ctx context.Context) error {
			yield, err := r.copySpan(ctx, a, s.progress, modelNamespace, pending.span)
			if err == nil {
				mark.finish(pending, yield)
				s.copying--
			}
			return err
		})
	}
}

// tail takes batches that may end in the middle of a transaction, and resumes by time, which repeats events.
func (s *simulation) tail(ctx context.Context, r *replica) error {
	next := 0
	for next < len(s.oplog) && !s.oplog[next].time.After(s.progress.position().Through) {
		next++
	}
	for pause(ctx) == nil {
		end := min(len(s.oplog), next+1+s.random.IntN(4))
		events, through := s.oplog[next:end], modelTime(s.now())
		if next = end; end < len(s.oplog) {
			through = justBefore(s.oplog[end].time)
		}
		if len(events) > 0 {
			s.progress.see(events[len(events)-1].time)
			c, gap := r.collect(events, func(mapping.Namespace) bool { return false })
			if gap != nil {
				panic(gap.Text)
			}
			if err := r.apply(ctx, c); err != nil {
				return err
			}
		}
		s.progress.advance(state.Position{Through: through}, true)
	}
	return nil
}

// separateDuplicates makes the skus unique, as the promise requires once writes stop.
func (s *simulation) separateDuplicates() {
	taken := map[string]bool{}
	for _, id := range slices.Sorted(maps.Keys(s.current())) {
		document := s.current()[id]
		if document.SKU == "" || s.filtered && !document.Active {
			continue
		}
		if taken[document.SKU] && !s.mapping.Exclusive() {
			document.SKU = fmt.Sprint("own", id)
			s.commit([]int32{id}, []*modelDocument{&document})
		}
		taken[document.SKU] = true
	}
}

func (s *simulation) compare() string {
	type outcome struct {
		Keys    map[string]modelDocument
		Letters []int32
	}
	want, got := outcome{Keys: map[string]modelDocument{}}, outcome{Keys: map[string]modelDocument{}}
	for _, id := range slices.Sorted(maps.Keys(s.current())) {
		document := s.current()[id]
		key := map[string]string{
			"{{_id}}": fmt.Sprint(id), "{{sku}}": document.SKU, "{{sku}}:{{_id}}": fmt.Sprint(document.SKU, ":", id),
		}[s.mapping.Definition().Key]
		switch {
		case s.filtered && !document.Active:
		case document.Bad, document.SKU == "" && s.mapping.NeedsPreImage():
			want.Letters = append(want.Letters, id)
		default:
			want.Keys[key] = document
		}
	}
	for location, entry := range s.entries {
		if !entry.version.IsDelete() {
			var document modelDocument
			if err := json.Unmarshal(entry.body, &document); err != nil {
				return err.Error()
			}
			got.Keys[location.Key] = document
		}
	}
	got.Letters = slices.Sorted(maps.Keys(s.letters))
	return cmp.Diff(want, got)
}
