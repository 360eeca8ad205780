package faults

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/driftless-sync/driftless/internal/dev/e2e/drill"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

const inSearch = "items/elasticsearch"

func searchMapping(keys string) string {
	return `
		mappings:
		  - name: items
		    collection: %name%.items
		    elasticsearch: {` + keys + `}`
}

func wantNoRepairAdvice(t *testing.T, r report) {
	t.Helper()
	if strings.Contains(r.Stderr, "--repair") {
		t.Errorf("it advises a repair that cannot help: %s", r.Stderr)
	}
}

func TestVerifyNamesTheDeadLetters(t *testing.T) {
	t.Parallel()
	w := drill.New(t, searchMapping(`index: "%name%-items", mappings: {properties: {n: {type: ip}}}`))
	w.Insert("items", drill.Numbered(1, 300)...)
	w.Once()
	target := verify(t, w, 0, nil).targets[inSearch]
	drill.Equal(t, "dead letters", target.DeadLetters, 300)
	drill.Mentions(t, target.RecentDeadLetters[0].Reason, `\[n\]`)
	drill.Mentions(t, w.MustRun("verify").Stdout, "300 dead letters.*dead-letters list", `dead letter \S+-items/\d+: .*\[n\]`)
}

func TestVerifySaysWhatTheIndexLeavesOutOfSource(t *testing.T) {
	t.Parallel()
	for rule, want := range map[string]struct {
		fields []string
		text   string
	}{
		"enabled: false":  {nil, "not compared: the index keeps no _source"},
		"excludes: [n]":   {[]string{"n"}, "not compared: n: the index leaves it out"},
		"includes: [o.a]": {[]string{"n", "o.b"}, "not compared: n, o.b: the index leaves it out"},
	} {
		t.Run(rule, func(t *testing.T) {
			t.Parallel()
			w := drill.New(t, searchMapping(`index: "%name%-items", mappings: {_source: {`+rule+`}}`))
			w.Insert("items", `{"_id": 1, "n": 1, "o": {"a": 1, "b": 1}}`)
			w.Once()
			w.Update("items", 1, `{"$set": {"n": 2}}`)
			drill.Equal(t, "fields", verify(t, w, 0, nil).targets[inSearch].NotCompared[0].Fields, want.fields)
			drill.Mentions(t, w.MustRun("verify").Stdout, want.text)

			w.Once()
			w.Request("PUT", "/%name%-items/_doc/1", `{"o": {"a": -1}}`)
			verify(t, w, 0, map[string]counts{inSearch: {Stale: 1, Repaired: 1}}, "--repair")
		})
	}
}

func TestVerifySaysThatItCannotTellAnExpiredKeyFromALostOne(t *testing.T) {
	t.Parallel()
	w := drill.New(t, `
		mappings:
		  - name: items
		    collection: %name%.items
		    redis: {key: "%name%:items:{{_id}}", ttl: 1h}`)
	w.Insert("items", drill.Numbered(1, 2)...)
	w.Once()
	drill.Equal(t, "not compared", verify(t, w, 0, nil).targets["items/redis"].NotCompared, nil)
	w.Command("DEL", "%name%:items:1")
	drill.Mentions(t, w.MustRun("verify").Stdout, "not compared: keys expire")
}

func TestVerifyJudgesWhatUsersSearch(t *testing.T) {
	t.Parallel()
	const (
		remove = `{"remove": {"index": "%s", "alias": "%%name%%-items"}}`
		theirs = `{"add": {"index": "%%name%%-theirs", "alias": "%%name%%-items"}}`
	)
	for name, c := range map[string]struct {
		actions, problem string
		missing          int
	}{
		"alias removed":  {remove, "finds nothing", 3},
		"alias moved":    {remove + "," + theirs, "is an alias of .*-theirs", 3},
		"alias shared":   {theirs + "%.0s", "also finds the documents of .*-theirs", 0},
		"alias filtered": {`{"add": {"index": "%s", "alias": "%%name%%-items", "filter": {"term": {"n": 1}}}}`, "filter", 0},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := drill.New(t, drill.Search)
			w.Insert("items", drill.Numbered(1, 3)...)
			w.Once()
			w.Request("PUT", "/%name%-theirs", "")
			w.Request("POST", "/_aliases", `{"actions": [`+fmt.Sprintf(c.actions, w.Physical("%name%-items"))+`]}`)
			want := map[string]counts{}
			if c.missing > 0 {
				want[inSearch] = counts{Missing: c.missing}
			}
			r := verify(t, w, 3, want)
			drill.Mentions(t, r.targets[inSearch].Unreachable[0], c.problem)
			drill.Mentions(t, r.Stderr, c.problem)
			wantNoRepairAdvice(t, r)
			if name == "alias removed" {
				w.Serve(0)
				w.AwaitExact(drill.InSearch)
				verify(t, w, 0, nil)
			}
		})
	}
}

func TestVerifyDoesNotPassAHeldMappingWhoseNameFindsNothing(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]func(drill.World){
		"an empty index took the name": func(w drill.World) {
			w.Request("DELETE", "/"+w.Physical("%name%-items")+"/_alias/%name%-items", "")
			w.Request("PUT", "/%name%-items", "")
		},
		"the config has a new name that is taken": func(w drill.World) {
			w.Request("PUT", "/%name%-taken", "")
			w.Config(searchMapping(`index: "%name%-taken"`))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := drill.New(t, drill.Search)
			w.Insert("items", drill.Numbered(1, 3)...)
			w.Once()
			change(w)
			w.Fails(1, "run --once", "held")
			r := verify(t, w, 3, map[string]counts{inSearch: {Missing: 3}})
			drill.Mentions(t, r.Stderr, "the mapping is held")
			wantNoRepairAdvice(t, r)
		})
	}
}

func TestVerifyNamesBothOwnersOfALocationAndTheTemplate(t *testing.T) {
	t.Parallel()
	w := drill.New(t, `
		mappings:
		  - name: items
		    collection: [%name%.a, %name%.b]
		    unique_ids: true
		    elasticsearch: {index: "%name%-items"}
		    redis: {key: "%name%:items:{{_id}}"}`)
	w.Insert("a", `{"_id": 1, "n": 1}`, `{"_id": 2}`)
	w.Insert("b", `{"_id": 1, "n": 2}`)
	w.Once()
	r := verify(t, w, 3, map[string]counts{inSearch: {Duplicates: 1}, "items/redis": {Duplicates: 1}})
	drill.Equal(t, "collections", slices.Sorted(slices.Values(r.targets[inSearch].Samples[0].Collections)),
		[]string{w.Name + ".a", w.Name + ".b"})
	wantNoRepairAdvice(t, r)
	text := w.Fails(3, "verify", `id: "{{_id}}".*{{\$collection}}`, `key: "\w+:items:{{_id}}"`).Stdout
	drill.Mentions(t, text, `duplicate .*\.a _id 1`, `duplicate .*\.b _id 1`)

	w.Command("DEL", "%name%:items:2")
	w.Fails(3, "verify", "3 places", "--repair` mends 1 of them")
}

func TestStatusSaysFirstThatASinkIsStuck(t *testing.T) {
	t.Parallel()
	w := drill.New(t, drill.BothSinks)
	w.Insert("items", drill.Numbered(1, 3)...)
	proxy := w.ProxySearch()
	service := w.Serve(2)
	proxy.SetHook(func(r testenv.SearchRequest) testenv.Fault {
		if strings.Contains(r.Path, "_bulk") {
			return testenv.Fault{Status: 500}
		}
		return testenv.Fault{}
	})
	w.Update("items", 1, `{"$set": {"n": -1}}`)
	type stuck struct {
		Since  time.Time
		Reason string
	}
	var status struct {
		Stuck   bool
		Targets []struct {
			Phase string
			Stuck *stuck
		}
	}
	isStuck := func() bool {
		status.Targets = nil
		w.RunJSON(&status, "status")
		return status.Stuck
	}
	w.Until("status says that it is stuck", isStuck)
	first := *status.Targets[0].Stuck
	drill.Mentions(t, first.Reason, "injected")
	drill.Equal(t, "phase", status.Targets[0].Phase, "tailing")
	drill.Equal(t, "the other sink", status.Targets[1].Stuck, nil)

	w.Until("it has been stuck through several terms", func() bool {
		drill.Equal(t, "stuck", isStuck(), true)
		drill.Equal(t, "since", status.Targets[0].Stuck.Since, first.Since)
		return time.Since(first.Since) > 4*time.Second
	})
	drill.Mentions(t, w.MustRun("status").Stdout,
		`\Aelasticsearch .*stuck since `+first.Since.Format(time.RFC3339)+`: .*injected`,
		`items +elasticsearch +stuck `, `items +redis +tailing `)

	proxy.SetHook(nil)
	w.Until("status no longer says so", func() bool { return !isStuck() })
	service.Stop()
}
