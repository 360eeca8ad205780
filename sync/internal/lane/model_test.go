package lane

import (
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"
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

var modelSeeds = flag.Int("model.seeds", 80, "runs for each mapping of the model test")

var (
	onlyActive = toBSON(bson.M{"active": true})
	withBrand  = []bson.Raw{toBSON(bson.M{"$lookup": bson.M{"from": "brands", "localField": "brand", "foreignField": "_id", "as": "brands"}})}
	noViews    = []string{"views", "brands.views"}
	wildcard   = []string{"shop.item*"}
	whole      = snapshot.Partition{Count: 1}
)

func itemMapping(definition mapping.Definition) mapping.Definition {
	definition.Name = "items"
	if definition.Collections == nil {
		definition.Collections = []string{"shop.items"}
	}
	if definition.Format == "" {
		definition.Format = mapping.FormatJSON
	}
	return definition
}

// TestEveryInterleavingEndsExact runs whole terms against the model, under writes, resnapshots, kills, failed calls,
// lost requests that land later, lagging reads, and waits longer than the sink remembers deletes. Mappings are paused,
// indexes blocked and deleted, and collections come and go. A seed fixes the scheduler's draws, but not the jitter of
// backoffs, so a failure prints its calls.
func TestEveryInterleavingEndsExact(t *testing.T) {
	for name, definition := range map[string]mapping.Definition{
		"by id":             {Key: "{{_id}}"},
		"by id, filtered":   {Key: "{{_id}}", Filter: onlyActive},
		"by id, joined":     {Key: "{{_id}}", Pipeline: withBrand, Exclude: noViews},
		"by sku and id":     {Key: "{{sku}}:{{_id}}"},
		"by sku":            {Key: "{{sku}}"},
		"by sku, filtered":  {Key: "{{sku}}", Filter: onlyActive},
		"by sku, joined":    {Key: "{{sku}}", Filter: onlyActive, Pipeline: withBrand, Exclude: noViews},
		"by both, filtered": {Key: "{{sku}}:{{_id}}", Filter: onlyActive},
		"wildcard":          {Key: "{{$collection}}:{{_id}}", Collections: wildcard},
		"wildcard, joined":  {Key: "{{$collection}}:{{sku}}:{{_id}}", Collections: wildcard, Pipeline: withBrand, Exclude: noViews},
		"index by field":    {Key: "{{_id}}", Format: mapping.FormatSearch, Index: "i-{{active}}", Exclude: noViews},
		"index by name":     {Key: "{{_id}}", Format: mapping.FormatSearch, Index: "i-{{$collection}}", Collections: wildcard},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			several := 0
			for seed := range uint64(*modelSeeds) {
				synctest.Test(t, func(t *testing.T) {
					if s := (simulation{newWorld(seed), itemMapping(definition)}); s.run(t, seed) > 1 {
						several++
					}
				})
				if t.Failed() {
					return
				}
			}
			if several < *modelSeeds/10 {
				t.Errorf("only %d runs ended with several live generations", several)
			}
		})
	}
}

type simulation struct {
	*world
	definition mapping.Definition
}

// run returns the number of generations that it has compared with the source.
func (s simulation) run(t *testing.T, seed uint64) int {
	s.sink.onlyFirst = s.chance(60)
	s.sink.unansweredPercent = 95 * s.random.IntN(2)
	s.sink.hiddenBlocks, s.source.manyParents = s.chance(50), s.chance(30)
	warmUp := s.random.IntN(10)
	for range 2 * itemIDs {
		s.mutate()
	}
	p := s.start(whole, s.definition)
	defer func() { p.end() }()
	// Faults make it rare to get far, so most runs begin with them at the start of the first or of a second copy.
	reach := func(call string) {
		s.runUntil(t, call, func() bool { return slices.Contains(s.trace, call) })
	}
	if warmUp >= 5 {
		reach("store serving of 1")
		s.locked("", s.resnapshot)
		reach("store copying of 2")
	} else if warmUp >= 1 {
		reach("store copying of 1")
	}
	synctest.Wait()
	s.locked("begin the faults", func() { s.faultPercent = 1 + s.random.IntN(2) })
	for range 30 + s.random.IntN(400) {
		synctest.Wait()
		var roll int
		switch s.locked("", func() { roll = s.random.IntN(1000) }); {
		case roll < 70:
			s.locked("change the source", s.mutate)
		case roll < 110:
			time.Sleep(busyCheckpointInterval)
		case roll < 135:
			s.pause()
		case roll < 155:
			s.locked("", s.sink.deliverLost)
		case roll < 158:
			s.locked("", s.resnapshot)
		case roll < 164:
			s.locked("", func() { s.sink.unready = !s.sink.unready && s.chance(50) })
		case roll < 168:
			p.end()
			s.locked("kill", func() {})
			p = s.start(whole, s.definition)
		case roll < 176:
			s.locked("change the blocks", s.block)
		case roll < 180:
			s.locked("", func() { s.setPaused(s.chance(50)) })
		case roll < 184:
			s.locked("", s.deleteIndex)
		case roll < 210 && s.isWild():
			s.locked("rename or drop", func() {
				s.source.rename(scratch[s.random.IntN(3)], append(slices.Clone(scratch), mapping.Namespace{})[s.random.IntN(4)])
			})
		default:
			s.advance()
		}
	}

	s.locked("end the faults", func() {
		s.faultPercent, s.sink.unready, s.sink.blocked, s.sink.blockedIndex = 0, false, only(0), ""
		s.setPaused(false)
		s.separateDuplicates()
	})
	s.runUntil(t, "every copy is complete", func() bool {
		target := s.store.catalog.Target("items")
		return len(s.store.requests) == 0 && target != nil && target.Requested == nil && target.Newest() != nil &&
			(target.Newest().Stage == state.Serving || target.Newest().Hold != "")
	})
	s.runUntil(t, "no deleted index is left to notice", func() bool {
		return !slices.ContainsFunc(slices.Collect(maps.Keys(s.sink.deleted)), func(x modelIndex) bool {
			return slices.Contains(s.store.catalog.Target("items").Numbers(), x.generation)
		})
	})
	s.catchUp(t)
	s.runUntil(t, "no dead letter is left to retry", func() bool {
		for _, g := range s.store.catalog.Generations() {
			for _, letter := range s.store.letters[g.Number] {
				if letter.Retry {
					return false
				}
			}
		}
		return true
	})
	s.catchUp(t)
	p.end()
	s.pause()
	s.sink.deliverLost()

	target := s.store.catalog.Target("items")
	for _, g := range target.Generations {
		if diff := s.compare(g.Number); diff != "" {
			t.Errorf("seed %d, generation %d (-want +got):\n%s\n%s", seed, g.Number, diff, s.lastCalls())
		}
	}
	// None of the faults loses history or data, and a rebuild would hide a wrong write. Only if a term ends before there is
	// any checkpoint can the first generation miss a drop.
	unsaved := s.isWild() && slices.IndexFunc(s.trace, named("term ends")) < slices.Index(s.trace, "save checkpoint")
	if slices.ContainsFunc(s.trace, func(call string) bool { return named("store gap")(call) && (!unsaved || call != "store gap of 1") }) {
		t.Errorf("seed %d has a gap:\n%s", seed, s.lastCalls())
	}
	return len(target.Generations)
}

func (w *world) pause() {
	w.locked("pause", func() {})
	time.Sleep(sinks.DeleteMemory + time.Second)
}

func (w *world) catchUp(t *testing.T) {
	t.Helper()
	w.locked("", func() { w.store.submit(state.Request{Kind: state.Reach, Time: timeOf(w.source.now())}) })
	w.runUntil(t, "the lane has caught up", func() bool { return len(w.store.requests) == 0 })
}

func (s simulation) resnapshot() {
	s.store.submit(state.Request{
		Kind: state.Resnapshot, Mapping: "items", Fingerprint: s.definition.Fingerprint(), Permits: state.Permits{Force: true},
	})
}

func (s simulation) setPaused(paused bool) {
	s.store.submit(state.Request{Kind: map[bool]state.RequestKind{true: state.Pause, false: state.Resume}[paused], Mapping: "items"})
}

func (s simulation) isWild() bool { return slices.Equal(s.definition.Collections, wildcard) }

func (s simulation) someIndex() string {
	if s.isWild() {
		return []string{"i-items", "i-items_a"}[s.random.IntN(2)]
	}
	return fmt.Sprint("i-", s.chance(50))
}

func (s simulation) block() {
	s.sink.blocked, s.sink.blockedIndex = only(0), ""
	if s.chance(50) && s.definition.Index != "" {
		s.sink.blockedIndex = s.someIndex()
	} else if s.chance(50) && s.definition.Index == "" {
		s.sink.blocked = only(1 + s.random.Int64N(2))
	}
}

func (s simulation) deleteIndex() {
	if target := s.store.catalog.Target("items"); s.definition.Index != "" && target != nil && target.Published() != nil {
		s.trace = append(s.trace, "delete an index")
		s.sink.deleteIndex(target.Published().Number, s.someIndex())
	}
}

func (s simulation) mutate() {
	var writes []write
	for len(writes) == 0 || s.chance(20) {
		w := put(document{
			ID: s.random.Int32N(itemIDs), SKU: []string{"a", "b", "c", "d", "e", ""}[s.random.IntN(6)],
			Active: s.chance(75), Bad: s.chance(15), N: s.random.IntN(1000), Brand: s.random.Int32N(brandIDs),
		})
		if s.definition.Pipeline != nil && s.chance(30) {
			w = write{documentKey{brands, w.document.Brand}, &document{ID: w.document.Brand, N: w.document.N}}
		}
		if w.ns == items && s.isWild() && s.chance(60) {
			w.ns = scratch[s.random.IntN(3)]
		}
		if old, exists := s.source.current()[w.documentKey]; exists && s.chance(25) {
			old.Views++
			w.document = &old
		} else if s.chance(35) {
			w.document = nil
		}
		writes = append(writes, w)
	}
	s.source.commit(writes...)
}

// separateDuplicates makes the skus unique, as the promise requires once writes stop.
func (s simulation) separateDuplicates() {
	taken := map[string]bool{}
	for id := range int32(itemIDs) {
		item, wanted := s.source.current().shaped(items, id, s.definition)
		if !wanted || item.SKU == "" || s.definition.Key != "{{sku}}" {
			continue
		}
		if taken[item.SKU] {
			item.SKU, item.Brands = fmt.Sprint("own", id), nil
			s.source.commit(put(item))
		}
		taken[item.SKU] = true
	}
}

func (s simulation) compare(generation int64) string {
	type outcome struct {
		Keys    map[string]document
		Letters []string
	}
	want, got := outcome{Keys: map[string]document{}}, outcome{Keys: map[string]document{}}
	sources := []mapping.Namespace{items}
	if s.isWild() {
		sources = append(sources, scratch[:2]...)
	}
	for _, ns := range sources {
		for id := range int32(itemIDs) {
			switch item, wanted := s.source.current().shaped(ns, id, s.definition); {
			case !wanted:
			case item.Bad, item.SKU == "" && strings.Contains(s.definition.Key, "sku"):
				want.Letters = append(want.Letters, fmt.Sprint(documentKey{ns, id}))
			default:
				render := strings.NewReplacer("{{_id}}", fmt.Sprint(id), "{{sku}}", item.SKU, "{{$collection}}", ns.Collection, "{{active}}", fmt.Sprint(item.Active)).Replace
				want.Keys[mapping.Location{Index: render(s.definition.Index), Key: render(s.definition.Key)}.String()] = s.shown(item)
			}
		}
	}
	for location, held := range s.sink.entries[generation] {
		if !held.version.IsDelete() {
			var item document
			if err := json.Unmarshal(held.body, &item); err != nil {
				return err.Error()
			}
			got.Keys[location.String()] = item
		}
	}
	for _, key := range slices.SortedFunc(maps.Keys(s.store.letters[generation]), compareKeys) {
		got.Letters = append(got.Letters, fmt.Sprint(key))
	}
	return cmp.Diff(want, got)
}

// shown returns what the body has of an item.
func (s simulation) shown(item document) document {
	if s.definition.Format == mapping.FormatSearch {
		item.ID = 0
	}
	if s.definition.Exclude != nil {
		item.Views = 0
		for i := range item.Brands {
			item.Brands[i].Views = 0
		}
	}
	return item
}
