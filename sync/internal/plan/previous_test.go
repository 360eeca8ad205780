package plan

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
)

func keyed(key string) mapping.Definition { return mapping.Definition{Name: "m", Key: key} }

// spell gives each generation as its key, number and stage, with a * if it is a previous one.
func spell(target *state.Target) string {
	var parts []string
	for _, g := range target.Generations {
		part := fmt.Sprint(g.Definition.Key, g.Number, ":", []string{"planned", "copying", "publishing", "sweeping", "serving"}[g.Stage])
		parts = append(parts, part+map[bool]string{true: "*"}[g.IsPrevious()])
	}
	return strings.Join(parts, " ")
}

func TestRevertingGoesBackToAGenerationThatFits(t *testing.T) {
	at := func(key string, number int64, stage state.Stage) state.Generation {
		return state.Generation{Number: number, Definition: keyed(key), Stage: stage}
	}
	previous := at("a", 1, state.Serving)
	previous.ReplacedAt = time.Now()
	gapped, resized := previous, previous
	gapped.Gap, resized.Layout = &state.Reason{}, 1
	type all = []state.Generation
	for name, c := range map[string]struct {
		generations all
		shared      bool
		want        string
	}{
		"a rebuild is cancelled":     {all{at("a", 1, state.Serving), at("b", 2, state.Copying)}, false, "a1:serving"},
		"not where keys are shared":  {all{at("a", 1, state.Serving), at("b", 2, state.Copying)}, true, "a1:serving b2:copying"},
		"nor once it may be showing": {all{at("a", 1, state.Serving), at("b", 2, state.Publishing)}, false, "a1:serving b2:publishing"},
		"a resnapshot goes on":       {all{at("a", 1, state.Serving), at("a", 2, state.Copying)}, false, "a1:serving a2:copying"},
		"a previous one is restored": {all{previous, at("b", 2, state.Serving)}, false, "b2:serving a1:copying"},
		"also during a third":        {all{previous, at("b", 2, state.Serving), at("c", 3, state.Copying)}, false, "b2:serving a1:copying"},
		"not with a gap":             {all{gapped, at("b", 2, state.Serving)}, false, "a1:serving* b2:serving"},
		"nor for other partitions":   {all{resized, at("b", 2, state.Serving)}, false, "a1:serving* b2:serving"},
	} {
		catalog := &state.Catalog{Targets: []state.Target{{Definition: keyed("b"), Generations: c.generations}}}
		Config{Mappings: []mapping.Definition{keyed("a")}, All: true, Staged: !c.shared}.Adopt(catalog)
		if got := spell(&catalog.Targets[0]); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}

	kept := keyed("b")
	kept.KeepPrevious = time.Hour
	for name, c := range map[string]struct {
		config mapping.Definition
		shared bool
		later  time.Duration
		want   string
	}{
		"by default":                {keyed("b"), false, 0, "b2:sweeping"},
		"keep_previous":             {kept, false, time.Hour - 1, "a1:serving* b2:sweeping"},
		"after that time":           {kept, false, time.Hour, "b2:sweeping"},
		"where keys are shared":     {kept, true, 0, "b2:sweeping"},
		"reverted while publishing": {keyed("a"), false, time.Hour, "b2:sweeping a1:copying"},
	} {
		now := time.Now()
		catalog := &state.Catalog{Targets: []state.Target{{Definition: c.config, Generations: all{at("a", 1, state.Serving), at("b", 2, state.Publishing)}}}}
		Advance(catalog, 2, state.Sweeping, !c.shared, now)
		DropExpired(&catalog.Targets[0], 0, now.Add(c.later))
		if got := spell(&catalog.Targets[0]); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestWhyAwait(t *testing.T) {
	for name, c := range map[string]struct {
		limit         *float64
		manual, mends bool
		permitted     bool
		before, after int64
		want          string
	}{
		"one is left":          {before: 300, after: 1},
		"none is left":         {before: 300, want: "shrunk"},
		"there was none":       {},
		"at the limit":         {limit: new(50.0), before: 300, after: 150},
		"past the limit":       {limit: new(50.0), before: 300, after: 149, want: "shrunk"},
		"no loss is allowed":   {limit: new(0.0), before: 300, after: 299, want: "shrunk"},
		"any loss is allowed":  {limit: new(100.0), before: 300},
		"manual":               {manual: true, before: 300, after: 300, want: "manual"},
		"manual, and shrunk":   {manual: true, before: 300, want: "shrunk"},
		"manual, and mending":  {manual: true, mends: true},
		"a person has said so": {manual: true, permitted: true, before: 300},
	} {
		serving, g := state.Generation{Definition: keyed("a"), Stage: state.Serving}, state.Generation{Definition: keyed("b")}
		if g.Permits.Publish = c.permitted; c.mends {
			serving.Definition, serving.Gap = g.Definition, &state.Reason{}
		}
		target := &state.Target{Definition: mapping.Definition{MaxShrink: c.limit, ManualPublish: c.manual}, Generations: []state.Generation{serving, g}}
		got := ""
		if awaits := WhyAwait(target, &g, c.before, c.after); awaits != nil {
			got = map[bool]string{true: "shrunk", false: "manual"}[awaits.Shrunk]
		}
		if got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestChangedKeysAreThoseThatHaveAnEffect(t *testing.T) {
	filter, _ := bson.Marshal(bson.M{"a": 1})
	before := mapping.Definition{Include: []string{"a", "b"}, Key: "k", Options: []byte(`{"ttl_ms":1}`)}
	after := mapping.Definition{Include: []string{"b", "a"}, Key: "j", Filter: filter, KeepOnDrop: true, Tuning: []byte(`{"max_indexes":2}`)}
	if got := fmt.Sprint(ChangedKeys(before, after)); got != "[filter key ttl] [on_drop max_indexes]" {
		t.Error(got)
	}
}

func TestARevertDuringPublishingRestoresInsteadOfCopying(t *testing.T) {
	catalog := &state.Catalog{LastGeneration: 2, Targets: []state.Target{{Definition: keyed("a"), Generations: []state.Generation{
		{Number: 1, Definition: keyed("a"), Stage: state.Serving, Permits: state.Permits{Force: true}},
		{Number: 2, Definition: keyed("b"), Stage: state.Publishing},
	}}}}
	target := &catalog.Targets[0]
	Rebuild{Target: target, Reason: *WhyRebuild(target, 0), StartedAt: time.Now()}.Record(catalog, true)
	Advance(catalog, 2, state.Sweeping, true, time.Now())
	if got := spell(target); got != "b2:sweeping a1:copying" || target.Newest().Permits.Force {
		t.Errorf("got %s with %+v", got, target.Newest().Permits)
	}
}

func TestACopyThatIsGivenUpLeavesAGapWhereKeysAreShared(t *testing.T) {
	for _, staged := range []bool{false, true} {
		catalog := &state.Catalog{LastGeneration: 2, Targets: []state.Target{{Definition: keyed("a"), Generations: []state.Generation{
			{Number: 1, Definition: keyed("a"), Stage: state.Serving}, {Number: 2, Definition: keyed("b"), Stage: state.Copying},
		}}}}
		target := &catalog.Targets[0]
		Rebuild{Target: target, StartedAt: time.Now()}.Record(catalog, staged)
		if gap := target.Published().Gap; (gap == nil) != staged {
			t.Errorf("staged: %v, gap: %v", staged, gap)
		}
	}
}

func TestACopyThatWaitsIsJudgedAgain(t *testing.T) {
	manual := keyed("a")
	manual.ManualPublish = true
	catalog := &state.Catalog{Targets: []state.Target{{Definition: manual, Generations: []state.Generation{
		{Number: 1, Definition: manual, Stage: state.Serving},
		{Number: 2, Definition: manual, Stage: state.Copying, Awaits: &state.Approval{}, Parts: []state.Part{{}}},
	}}}}
	target := &catalog.Targets[0]
	next := func() Step {
		step, _ := NextStep(target, 0, func(g *state.Generation) StepFacts { return StepFacts{Copied: len(g.Parts) > 0, Published: true} })
		return step
	}
	if step := next(); step != NoStep {
		t.Errorf("while it waits, the step is %v", step)
	}
	if target.Published().Gap = (&state.Reason{}); next() != Approve {
		t.Error("it does not mend the serving one")
	}
	Config{Mappings: []mapping.Definition{keyed("a")}, All: true, Staged: true}.Adopt(catalog)
	if g := target.Newest(); g.Awaits != nil || g.Rechecks != 1 || next() != NoStep {
		t.Errorf("with publish: auto it need not catch up first: %+v", g)
	}
}

func TestAPartlyLostCopyIsStillGuarded(t *testing.T) {
	target := &state.Target{Generations: []state.Generation{{Definition: keyed("a"), Stage: state.Serving, Wiped: true}, {Definition: keyed("b")}}}
	if !GuardsSize(target, target.Newest()) {
		t.Error("an empty copy would replace what is left")
	}
}
