package plan

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/snapshot"
)

var (
	items   = mapping.Namespace{DB: "shop", Collection: "items"}
	items2  = mapping.Namespace{DB: "shop", Collection: "items2"}
	brands  = mapping.Namespace{DB: "shop", Collection: "brands"}
	other   = mapping.Namespace{DB: "shop", Collection: "other"}
	someGap = &state.Reason{Cause: state.CauseSinkLost}
)

func definition(name, key string) mapping.Definition {
	return mapping.Definition{Name: name, Collections: []string{"shop.items"}, Key: key, Format: mapping.FormatJSON}
}

// target has one generation at each of the stages, numbered from 1.
func target(change func(*state.Target), stages ...state.Stage) *state.Target {
	t := &state.Target{Owner: "items", Definition: definition("items", "item:{{_id}}")}
	for i, stage := range stages {
		t.Generations = append(t.Generations, state.Generation{Number: int64(i + 1), Definition: t.Definition, Stage: stage})
	}
	if change != nil {
		change(t)
	}
	return t
}

func causeOf(reason *state.Reason) string {
	if reason == nil {
		return ""
	}
	return reason.Cause
}

func joinedMapping(t *testing.T) *mapping.Mapping {
	t.Helper()
	lookup, _ := bson.Marshal(bson.M{"$lookup": bson.M{"from": "brands", "localField": "b", "foreignField": "_id", "as": "b"}})
	d := definition("items", "{{$collection}}:{{_id}}")
	d.Collections, d.Pipeline = []string{"shop.item*"}, []bson.Raw{lookup}
	m, err := mapping.Compile(d)
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func TestWhatNeedsARebuildAndWhatIsWorthWaitingFor(t *testing.T) {
	for name, c := range map[string]struct {
		target     *state.Target
		cause      string
		unfinished bool
	}{
		"new":                   {target(nil), state.CauseFirst, true},
		"being copied":          {target(nil, state.Serving, state.Copying), "", true},
		"serving":               {target(nil, state.Serving), "", false},
		"paused":                {target(func(t *state.Target) { t.Paused, t.Newest().Gap = true, someGap }, state.Serving), state.CauseSinkLost, false},
		"left":                  {target(func(t *state.Target) { t.Left = true }), "", false},
		"requested":             {target(func(t *state.Target) { t.Requested = &state.Permits{} }, state.Serving), state.CauseRequested, true},
		"renamed":               {target(func(t *state.Target) { t.Definition.Name = "x" }, state.Serving), state.CauseMappingChanged, true},
		"changed":               {target(func(t *state.Target) { t.Definition.Key = "x" }, state.Serving), state.CauseMappingChanged, true},
		"only tuned":            {target(func(t *state.Target) { t.Definition.Tuning = []byte(`{"a":1}`) }, state.Serving), "", false},
		"other partitions":      {target(func(t *state.Target) { t.Newest().Layout = 1 }, state.Serving), state.CausePartitions, true},
		"gap":                   {target(func(t *state.Target) { t.Newest().Gap = someGap }, state.Serving), state.CauseSinkLost, true},
		"gap in the older one":  {target(func(t *state.Target) { t.Generations[0].Gap = someGap }, state.Serving, state.Copying), "", true},
		"held":                  {target(func(t *state.Target) { t.Hold = "x" }), state.CauseFirst, false},
		"held, but requested":   {target(func(t *state.Target) { t.Hold, t.Requested = "x", &state.Permits{} }), state.CauseFirst, true},
		"its step is held":      {target(func(t *state.Target) { t.Newest().Hold = "x" }, state.Copying), "", false},
		"publishing is put off": {target(func(t *state.Target) { t.Newest().Waiting.Text = "x" }, state.Publishing), "", true},
		"only the sweep is":     {target(func(t *state.Target) { t.Newest().Waiting.Text = "x" }, state.Sweeping), "", false},
		"kept":                  {target(func(t *state.Target) { t.Kept, t.Newest().Gap = true, someGap }, state.Serving), state.CauseSinkLost, false},
	} {
		if cause, unfinished := causeOf(WhyRebuild(c.target, 0)), Unfinished(c.target, 0); cause != c.cause || unfinished != c.unfinished {
			t.Errorf("%s: the cause is %q, and unfinished is %t", name, cause, unfinished)
		}
	}
}

func TestRebuildStartsWaitsOrKeeps(t *testing.T) {
	dropped := func(t *state.Target) {
		t.Definition.KeepOnDrop, t.Generations[0].Collections = true, []state.Collection{{Namespace: items, Dropped: true}}
	}
	forced := func(t *state.Target) { t.Requested = &state.Permits{Force: true} }
	back := []snapshot.Collection{{Namespace: items, Kind: "collection", Source: true}}
	for name, c := range map[string]struct {
		rebuild Rebuild
		want    string
	}{
		"beside the serving one":      {Rebuild{Target: target(nil, state.Serving)}, "[1 8]"},
		"in place of one being built": {Rebuild{Target: target(func(t *state.Target) { t.Newest().Permits.Force = true }, state.Serving, state.Copying)}, "[1 8] forced"},
		"beside one being published":  {Rebuild{Target: target(nil, state.Serving, state.Publishing)}, "[1 2 8]"},
		"with the request's permits":  {Rebuild{Target: target(forced, state.Serving)}, "[1 8] forced"},
		"held":                        {Rebuild{Target: target(nil, state.Serving), Hold: "x"}, "[1] held"},
		"a held request is a gap":     {Rebuild{Target: target(forced, state.Serving), Hold: "x"}, "[1] held gap"},
		"kept":                        {Rebuild{Target: target(dropped, state.Serving)}, "[1] kept"},
		"kept until it is back":       {Rebuild{Target: target(dropped, state.Serving), Listed: back}, "[1 8]"},
		"nothing left to keep":        {Rebuild{Target: target(func(t *state.Target) { dropped(t); t.Newest().Wiped = true }, state.Serving)}, "[1 8]"},
	} {
		catalog := &state.Catalog{LastGeneration: 7, Targets: []state.Target{*c.rebuild.Target}}
		if c.rebuild.Hold == "" && !c.rebuild.Keeps() {
			c.rebuild.StartedAt = time.Unix(1, 0)
		}
		c.rebuild.Record(catalog, true)
		after := &catalog.Targets[0]
		got := fmt.Sprint(after.Numbers())
		for i, set := range []bool{after.Newest().Permits.Force, after.Hold != "", after.Kept, after.Newest().Gap != nil, after.Requested != nil} {
			if set {
				got += []string{" forced", " held", " kept", " gap", " requested"}[i]
			}
		}
		if got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestWrongClusterHoldsUntilAPersonConfirmsIt(t *testing.T) {
	confirmed := target(func(t *state.Target) { t.Requested = &state.Permits{} })
	if !strings.Contains(WrongClusterHold(target(nil), "gone"), "driftless resnapshot items") ||
		WrongClusterHold(confirmed, "gone") != "" || WrongClusterHold(target(nil), "") != "" {
		t.Error("only a suspicion that nobody has confirmed holds")
	}
}

func TestAdoptingAConfig(t *testing.T) {
	early, late := time.Unix(1, 0), time.Unix(2, 0)
	changed, renamed, added := definition("items", "new:{{_id}}"), definition("goods", "item:{{_id}}"), definition("users", "user:{{_id}}")
	for name, c := range map[string]struct {
		config Config
		want   []string
	}{
		"changed":                {Config{Mappings: []mapping.Definition{changed}, All: true, StartedAt: late}, []string{"items items new:{{_id}}"}},
		"renamed, in its place":  {Config{Mappings: []mapping.Definition{renamed}, All: true, StartedAt: late}, []string{"items goods item:{{_id}}"}},
		"another in its stead":   {Config{Mappings: []mapping.Definition{added}, All: true, StartedAt: late}, []string{"items items item:{{_id}} left", "users users user:{{_id}}"}},
		"its name used again":    {Config{Mappings: []mapping.Definition{changed, renamed}, All: true, StartedAt: late}, []string{"items items new:{{_id}}", "goods goods item:{{_id}}"}},
		"an earlier process":     {Config{Mappings: []mapping.Definition{changed, added}, All: true, StartedAt: early}, []string{"items items item:{{_id}}"}},
		"only the named mapping": {Config{Mappings: []mapping.Definition{changed, added}, Only: []string{"users"}}, []string{"items items item:{{_id}}", "users users user:{{_id}}"}},
		"only the removed one":   {Config{Mappings: []mapping.Definition{added}, Removed: "items"}, []string{"items items item:{{_id}} left"}},
	} {
		catalog := &state.Catalog{ConfigFrom: late, Targets: []state.Target{*target(nil, state.Serving)}}
		c.config.Adopt(catalog)
		var got []string
		for _, after := range catalog.Targets {
			line := fmt.Sprint(after.Owner, " ", after.Definition.Name, " ", after.Definition.Key)
			if after.Left && after.Newest().Gap != nil {
				line += " left"
			}
			got = append(got, line)
		}
		if diff := cmp.Diff(c.want, got); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

func TestNextStep(t *testing.T) {
	for name, c := range map[string]struct {
		target     *state.Target
		facts      StepFacts
		step       Step
		generation int64
	}{
		"planned":                     {target(nil, state.Serving, state.Planned), StepFacts{}, Create, 2},
		"copying":                     {target(nil, state.Serving, state.Copying), StepFacts{Published: true}, NoStep, 0},
		"copying, in a new term":      {target(nil, state.Serving, state.Copying), StepFacts{}, Republish, 1},
		"copied":                      {target(nil, state.Serving, state.Copying), StepFacts{Copied: true}, Approve, 2},
		"copied, with a gap":          {target(func(t *state.Target) { t.Newest().Gap = someGap }, state.Copying), StepFacts{Copied: true}, NoStep, 0},
		"publishing, with a gap":      {target(func(t *state.Target) { t.Newest().Gap = someGap }, state.Publishing), StepFacts{}, Publish, 1},
		"wiped while being published": {target(func(t *state.Target) { t.Newest().Wiped = true }, state.Serving, state.Publishing), StepFacts{}, NoStep, 0},
		"sweeping":                    {target(nil, state.Sweeping), StepFacts{}, Sweep, 1},
		"too early":                   {target(nil, state.Sweeping), StepFacts{TooSoon: true}, NoStep, 0},
		"serving, and held":           {target(func(t *state.Target) { t.Newest().Hold = "x" }, state.Serving), StepFacts{Published: true}, Republish, 1},
		"serving, and put off":        {target(func(t *state.Target) { t.Newest().Waiting.Text = "x" }, state.Serving), StepFacts{Published: true}, Republish, 1},
		"frozen":                      {target(func(t *state.Target) { t.Newest().Frozen = true }, state.Serving), StepFacts{}, NoStep, 0},
		"paused":                      {target(func(t *state.Target) { t.Paused = true }, state.Publishing), StepFacts{}, NoStep, 0},
		"left":                        {target(func(t *state.Target) { t.Left = true }, state.Sweeping), StepFacts{}, NoStep, 0},
	} {
		step, g := NextStep(c.target, 0, func(*state.Generation) StepFacts { return c.facts })
		if step != c.step || g != nil && g.Number != c.generation {
			t.Errorf("%s: step %d of %+v", name, step, g)
		}
	}
}

func TestAdvanceStopsAtAGapAndForgetsOlderGenerationsOnceReadersHaveMoved(t *testing.T) {
	catalog := &state.Catalog{Targets: []state.Target{*target(func(t *state.Target) { t.Newest().Gap = someGap }, state.Serving, state.Copying)}}
	after := &catalog.Targets[0]
	if Advance(catalog, 2, state.Publishing, true, time.Now()); after.Newest().Stage != state.Copying {
		t.Error("a generation with a gap is being published")
	}
	after.Newest().Permits.TakeOver = true
	if Advance(catalog, 2, state.Sweeping, true, time.Now()); !slices.Equal(after.Numbers(), []int64{2}) || after.Newest().Permits.TakeOver {
		t.Errorf("the target is %+v", after)
	}
}

func TestTooManyRefused(t *testing.T) {
	for numbers, want := range map[[3]int64]bool{{1000, 10, 0}: false, {1000, 11, 0}: true, {1000, 11, 11}: false, {0, 1, 0}: true} {
		if TooManyRefused(numbers[0], numbers[1], numbers[2]) != want {
			t.Errorf("documents, refused and refused before %v: want %t", numbers, want)
		}
	}
}

func TestWhatAListingMeansForAGeneration(t *testing.T) {
	listing := func(uuid byte, all ...mapping.Namespace) (listed []snapshot.Collection) {
		for _, ns := range all {
			listed = append(listed, snapshot.Collection{Namespace: ns, UUID: snapshot.UUID{uuid}, Source: ns != brands})
		}
		return listed
	}
	for name, c := range map[string]struct {
		listed             []snapshot.Collection
		dropped, confirmed bool
		obstacle           string
		gap                string
		freeze             bool
	}{
		"all there":                {listed: listing(1, brands, items, items2), confirmed: true},
		"a drop may follow":        {listed: listing(1, brands, items)},
		"one source is missing":    {listed: listing(1, brands, items), confirmed: true, gap: "shop.items2 is missing"},
		"the joined one is":        {listed: listing(1, items, items2), confirmed: true, gap: "shop.brands is missing"},
		"all have other UUIDs":     {listed: listing(2, brands, items, items2), confirmed: true, gap: "shop.brands is missing", freeze: true},
		"all are gone":             {confirmed: true, gap: "shop.items is missing", freeze: true},
		"a dropped one stays gone": {listed: listing(1, brands, items), dropped: true, confirmed: true},
		"a dropped one is back":    {listed: listing(1, brands, items, items2), dropped: true, gap: "shop.items2 is back"},
		"an obstacle":              {listed: listing(1, brands, items, items2), obstacle: "images are off", gap: "images are off", freeze: true},
	} {
		g := &state.Generation{}
		for _, ns := range []mapping.Namespace{brands, items, items2} {
			g.Learn(ns, snapshot.UUID{1}, bson.Timestamp{}).Dropped = c.dropped && ns == items2
		}
		found := Compare(g, joinedMapping(t), c.listed, nil)
		var confirmed []mapping.Namespace
		if c.confirmed {
			confirmed = found.Missing
		}
		gap, freeze := found.DecideGap(confirmed, c.obstacle)
		if (gap == nil) != (c.gap == "") || gap != nil && !strings.Contains(gap.Text, c.gap) || freeze != c.freeze {
			t.Errorf("%s: the gap is %v, and freeze is %t", name, gap, freeze)
		}
	}
}

func TestWhatADropOrRenameMeansForAGeneration(t *testing.T) {
	after := bson.Timestamp{T: 2}
	for name, c := range map[string]struct {
		drop         Drop
		stage        state.Stage
		keep         bool
		gap, dropped bool
	}{
		"dropped":                  {Drop{Time: after, Namespace: items}, state.Serving, false, true, true},
		"dropped, to be kept":      {Drop{Time: after, Namespace: items}, state.Serving, true, false, true},
		"dropped during the copy":  {Drop{Time: after, Namespace: items}, state.Copying, true, true, true},
		"a joined one is not kept": {Drop{Time: after, Namespace: brands}, state.Serving, true, true, true},
		"renamed away":             {Drop{Time: after, Namespace: items, To: other}, state.Serving, false, true, true},
		"renamed onto":             {Drop{Time: after, Namespace: other, To: items2}, state.Serving, true, true, true},
		"another collection":       {Drop{Time: after, Namespace: other}, state.Serving, false, false, false},
		"before the listing":       {Drop{Time: bson.Timestamp{T: 1}, Namespace: items}, state.Serving, false, false, false},
	} {
		g, m := &state.Generation{Stage: c.stage, Listed: bson.Timestamp{T: 1}}, joinedMapping(t)
		g.Learn(items, snapshot.UUID{1}, bson.Timestamp{})
		if c.drop.Record(g, m, c.keep, true); (g.Gap != nil) != c.gap || g.HasDropped() != c.dropped || c.dropped && !c.drop.MayConcern(m) {
			t.Errorf("%s: the generation is %+v", name, g)
		}
	}
}

func TestOnlyAPartThatWasRecordedButIsNotInTheCheckpointIsAGap(t *testing.T) {
	finished := []state.Part{{Partition: 0}}
	for gap, want := range map[*state.Reason][]bool{nil: {false, true, false, false, false, false}, someGap: {true, true, true, true, true, false}} {
		catalog := &state.Catalog{Targets: []state.Target{{Generations: []state.Generation{
			{Number: 1, Parts: finished}, {Number: 2, Parts: finished}, {Number: 3}, {Number: 4, Stage: state.Copying}, {Number: 5}, {Number: 6, Stage: state.Publishing},
		}}}}
		MarkGaps(catalog, 0, []state.Copy{{Generation: 1, Done: true}, {Generation: 2}, {Generation: 3}, {Generation: 9}}, gap)
		for _, g := range catalog.Generations() {
			if (g.Gap != nil) != want[g.Number-1] {
				t.Errorf("with %v, generation %d has the gap %v", gap, g.Number, g.Gap)
			}
		}
	}
}
