package plan

import (
	"fmt"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/sinks"
	"github.com/driftless-sync/driftless/snapshot"
)

func at(seconds uint32) bson.Timestamp { return bson.Timestamp{T: seconds} }

func TestWhichDropsAndRenamesNeedNoRebuild(t *testing.T) {
	items3, longer := mapping.Namespace{DB: "shop", Collection: "items3"}, mapping.Namespace{DB: "shop", Collection: "items:x"}
	one, two := snapshot.UUID{1}, snapshot.UUID{2}
	for name, c := range map[string]struct {
		drops      []Drop
		unlistable bool
		want       string
	}{
		"one of two":            {drops: []Drop{{Time: at(3), Namespace: items2, UUID: two}}, want: "[shop.items]"},
		"both":                  {drops: []Drop{{Time: at(3), Namespace: items2, UUID: two}, {Time: at(4), Namespace: items, UUID: one}}, want: "gap"},
		"renamed":               {drops: []Drop{{Time: at(3), Namespace: items2, To: items3, UUID: two}}, want: "[shop.items shop.items3]"},
		"renamed in":            {drops: []Drop{{Time: at(3), Namespace: other, To: items3, UUID: snapshot.UUID{3}}}, want: "[shop.items shop.items2 shop.items3]"},
		"renamed onto another":  {drops: []Drop{{Time: at(3), Namespace: other, To: items2, UUID: snapshot.UUID{3}}}, want: "gap"},
		"onto an unknown one":   {drops: []Drop{{Time: at(3), Namespace: other, To: items3, UUID: snapshot.UUID{3}, Replaces: true}}, want: "gap"},
		"resharded":             {drops: []Drop{{Time: at(3), Namespace: items2, To: items2, UUID: two}}, want: "gap"},
		"its keys look like":    {drops: []Drop{{Time: at(3), Namespace: longer, UUID: snapshot.UUID{3}}}, want: "gap"},
		"the sink cannot list":  {drops: []Drop{{Time: at(3), Namespace: items2, UUID: two}}, unlistable: true, want: "gap"},
		"an earlier collection": {drops: []Drop{{Time: at(3), Namespace: items2, UUID: snapshot.UUID{7}}}, want: "[shop.items shop.items2]"},
		"away, back, and a partition that is behind": {want: "[shop.items shop.items2]", drops: []Drop{
			{Time: at(3), Namespace: items2, To: items3, UUID: two}, {Time: at(4), Namespace: items3, To: items2, UUID: two},
			{Time: at(3), Namespace: items2, To: items3, UUID: two},
		}},
	} {
		g, m := &state.Generation{Stage: state.Serving, Listed: at(1)}, joinedMapping(t)
		g.Learn(items, one, at(1))
		g.Learn(items2, two, at(1))
		for _, drop := range c.drops {
			drop.Record(g, m, false, !c.unlistable)
		}
		got := fmt.Sprint(g.Sources(m))
		if g.Gap != nil {
			got = "gap"
		}
		if got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestScratchCollectionsAreForgottenAndOneThatIsMetAgainIsAGap(t *testing.T) {
	g, m := &state.Generation{}, joinedMapping(t)
	g.Learn(items, snapshot.UUID{1}, at(1))
	scratch := func(n uint32) mapping.Namespace {
		return mapping.Namespace{DB: "shop", Collection: fmt.Sprint("item", n)}
	}
	for n := uint32(2); n < 1000; n++ {
		Drop{Time: at(n), Namespace: scratch(n), UUID: snapshot.UUID{2}}.Record(g, m, false, true)
	}
	if len(g.Collections) > 201 || g.Gap != nil {
		t.Fatalf("%d collections are recorded, and the gap is %v", len(g.Collections), g.Gap)
	}
	if g.Learn(scratch(2), snapshot.UUID{2}, at(1)); g.Gap == nil {
		t.Error("a collection that was purged long ago is believed")
	}
}

func TestWhatADeletedIndexMeans(t *testing.T) {
	forget := func(t *state.Target) { t.Definition.ForgetDeletedIndexes = true }
	for name, c := range map[string]struct {
		target *state.Target
		want   string
	}{
		"refill":                   {target(nil, state.Serving), "1 [] false false"},
		"forget":                   {target(forget, state.Serving), "0 [may] false false"},
		"forget, during a rebuild": {target(forget, state.Serving, state.Copying), "0 [may] false true"},
		"after a restore":          {target(func(t *state.Target) { forget(t); t.Newest().Gap = someGap }, state.Serving), "0 [] true true"},
	} {
		catalog := &state.Catalog{Targets: []state.Target{*c.target}}
		for range 2 {
			RecordDeleted(catalog, sinks.IndexFinding{Generation: 1, Name: "may", ID: "x"})
		}
		after := &catalog.Targets[0]
		if got := fmt.Sprint(len(after.Generations[0].Refills), after.Forgotten, after.Generations[0].Wiped, after.Newest().Gap != nil); got != c.want {
			t.Errorf("%s: the refills, what is forgotten, wiped and gap are %s, want %s", name, got, c.want)
		}
	}
}
