package partitions

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/dev/e2e/drill"
	"github.com/driftless-sync/driftless/internal/dev/e2e/harness"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

// shortLease suits the tests that wait for a lease to run out.
const shortLease = "state:\n  lease: 5s\n"

// itemsConfig maps items to both sinks. More keys of the mapping, and then top-level sections, may be appended.
func itemsConfig(partitions int) string {
	return fmt.Sprintf("partitions: %d\n", partitions) + drill.BothSinks
}

const withoutExtra = "    exclude: [extra]\n"

// inBothWithoutExtra is the target of itemsConfig with withoutExtra.
func inBothWithoutExtra() harness.Target {
	target := drill.InBoth
	target.Stages = `[{"$unset": "extra"}]`
	return target
}

// itemsWorld makes a world with so many items.
func itemsWorld(t *testing.T, config string, items int, with ...harness.Option) drill.World {
	t.Helper()
	w := drill.New(t, config, with...)
	w.Insert("items", drill.Documents(items, func(int) bson.M { return bson.M{"n": 0, "extra": true} })...)
	return w
}

// touchAll changes every item.
func touchAll(w drill.World) { w.UpdateAll("items", bson.M{"$inc": bson.M{"n": 1}}) }

func start(w drill.World, partition int) *harness.Process {
	return w.Start("run", "--partition", strconv.Itoa(partition))
}

// lead starts a process for each of the partitions, and waits until they all lead.
func lead(w drill.World, partitions ...int) []*harness.Process {
	var leaders []*harness.Process
	for _, partition := range partitions {
		leaders = append(leaders, start(w, partition))
	}
	for _, leader := range leaders {
		leader.AwaitLog(leading)
	}
	return leaders
}

const leading = `msg=leading\b`

// catchUp returns once everything is published and applied. It leads any partition that nobody runs.
func catchUp(w drill.World) harness.Result { return w.MustRun("run", "--once", "--partition", "0") }

// shares returns the ids of the items in each partition, in order.
func shares(t *testing.T, w drill.World, partitions int) [][]int {
	t.Helper()
	cursor, err := w.Collection("items").Aggregate(t.Context(), bson.A{
		bson.M{"$sort": bson.M{"_id": 1}}, bson.M{"$project": bson.M{"hash": bson.M{"$toHashedIndexKey": "$_id"}}},
	})
	testenv.Must(t, err)
	var items []struct {
		ID   int `bson:"_id"`
		Hash int
	}
	testenv.Must(t, cursor.All(t.Context(), &items))
	ids := make([][]int, partitions)
	for _, item := range items {
		partition := max(item.Hash%partitions, -item.Hash%partitions)
		ids[partition] = append(ids[partition], item.ID)
	}
	return ids
}

// awaitExactBut waits until both sinks differ from the source in these items and no others.
func awaitExactBut(w drill.World, target harness.Target, ids []int) {
	var want []string
	for _, id := range ids {
		want = append(want, fmt.Sprintf("%s-items/%d", w.Name, id), fmt.Sprintf("%s:items:%d", w.Name, id))
	}
	w.Eventually(func() error {
		diff := w.Compare(target)
		got := slices.Concat(diff.Missing, diff.Stale, diff.Extra)
		if text := cmp.Diff(want, got, cmpopts.SortSlices(strings.Compare)); text != "" {
			return fmt.Errorf("differing locations (-want +got):\n%s", text)
		}
		return nil
	})
}

type deployment struct {
	Partitions []struct{ Leader string }
	Targets    []struct {
		Phase       string
		Generation  int
		DeadLetters int `json:"dead_letters"`
	}
}

func status(w drill.World) (d deployment) {
	w.RunJSON(&d, "status")
	return d
}

// led says for each partition whether a process leads it.
func (d deployment) led() (led []bool) {
	for _, partition := range d.Partitions {
		led = append(led, partition.Leader != "")
	}
	return led
}

// phases gives each target's phase and published generation.
func (d deployment) phases() (phases []string) {
	for _, target := range d.Targets {
		phases = append(phases, fmt.Sprint(target.Phase, " ", target.Generation))
	}
	return phases
}

func awaitPhases(w drill.World, want ...string) {
	w.Eventually(func() error {
		if got := status(w).phases(); !cmp.Equal(got, want) {
			return fmt.Errorf("targets are %q, want %q", got, want)
		}
		return nil
	})
}

// awaitCopiedParts waits until these partitions have copied their parts of a generation to both sinks.
func awaitCopiedParts(t *testing.T, w drill.World, generation int, partitions []int) {
	copied := bson.M{"targets.generations": bson.M{"$elemMatch": bson.M{
		"number": generation, "parts.partition": bson.M{"$all": partitions},
	}}}
	w.Eventually(func() error {
		sinks, err := w.StateDB.Collection("driftless_catalogs").CountDocuments(t.Context(), copied)
		if err == nil && sinks != 2 {
			return fmt.Errorf("%d of 2 sinks have parts %v of generation %d", sinks, partitions, generation)
		}
		return err
	})
}

// watchSearches fails the test if a search fails, or finds another number of items than now, before stop is called.
func watchSearches(w drill.World) (stop func()) {
	w.AssertExact(drill.InSearch)
	want := len(w.Hits("%name%-items"))
	_, stop = w.Repeat(func(ctx context.Context) error {
		time.Sleep(50 * time.Millisecond) // leaves the processor to the servers
		got, err := w.Count(ctx, "%name%-items")
		if err == nil && got != want {
			return fmt.Errorf("a search found %d documents, want %d", got, want)
		}
		return err
	})
	return stop
}
