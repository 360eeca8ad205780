package partitions

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/e2e/harness"
	"github.com/driftless-sync/driftless/internal/testenv"
)

// steadyLease outlasts any stall of a busy machine. It suits the tests in which every leader releases its lease.
const steadyLease = "state:\n  lease: 60s\n"

// shortLease suits the tests that wait for a lease to run out.
const shortLease = "state:\n  lease: 5s\n"

// configure sets a config that maps items to both sinks, with more top-level settings and more for the mapping.
func configure(w *harness.World, partitions int, settings, shape string) {
	w.Config(fmt.Sprintf("partitions: %d\n", partitions) + settings + `
mappings:
  - name: items
    collection: %name%.items
    elasticsearch: {index: "%name%-items"}
    redis: {key: "%name%:items:{{_id}}"}
    ` + shape)
}

func start(w *harness.World, partition int) *harness.Process {
	return w.Start("run", "--partition", strconv.Itoa(partition))
}

// lead starts a process for each of the partitions, and waits until they all lead.
func lead(w *harness.World, partitions ...int) []*harness.Process {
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
func catchUp(w *harness.World) harness.Result { return w.MustRun("run", "--once", "--partition", "0") }

func insert(w *harness.World, collection string, count int, document func(id int) bson.M) {
	documents := make([]any, count)
	for id := range documents {
		fields := document(id)
		fields["_id"] = id
		documents[id] = fields
	}
	w.Insert(collection, documents...)
}

func insertItems(w *harness.World, count int) {
	insert(w, "items", count, func(int) bson.M { return bson.M{"n": 0, "extra": true} })
}

// touchAll changes every item.
func touchAll(t *testing.T, w *harness.World) {
	t.Helper()
	_, err := w.Collection("items").UpdateMany(t.Context(), bson.M{}, bson.M{"$inc": bson.M{"n": 1}})
	testenv.Must(t, err)
}

// shares returns the ids of the items in each partition, in order.
func shares(t *testing.T, w *harness.World, partitions int) [][]int {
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
func awaitExactBut(w *harness.World, ids []int) {
	var want []string
	for _, id := range ids {
		want = append(want, fmt.Sprintf("%s-items/%d", w.Name, id), fmt.Sprintf("%s:items:%d", w.Name, id))
	}
	w.Eventually(func() error {
		diff := w.Compare(harness.Items("items"))
		got := append(append(diff.Missing, diff.Stale...), diff.Extra...)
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

func status(w *harness.World) (d deployment) {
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

func awaitPhases(w *harness.World, want ...string) {
	w.Eventually(func() error {
		if got := status(w).phases(); !cmp.Equal(got, want) {
			return fmt.Errorf("targets are %q, want %q", got, want)
		}
		return nil
	})
}

// watchSearches counts the items again and again until the function that it returns is called, and fails the test if a
// search fails or finds another number.
func watchSearches(t *testing.T, w *harness.World, want int) (stop func()) {
	t.Helper()
	equal(t, "documents", len(w.Hits("%name%-items")), want)
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan struct{})
	go func() {
		defer close(done)
		for tick := time.Tick(50 * time.Millisecond); ctx.Err() == nil; <-tick {
			if got, err := count(ctx, w.Expand("%search%/%name%-items/_count")); ctx.Err() == nil && got != want {
				t.Errorf("a search found %d documents, want %d; error: %v", got, want, err)
				return
			}
		}
	}()
	stop = func() { cancel(); <-done }
	t.Cleanup(stop)
	return stop
}

func count(ctx context.Context, url string) (int, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, http.NoBody)
	if err != nil {
		return 0, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	var reply struct {
		Count int
		Error json.RawMessage
	}
	if err := json.NewDecoder(response.Body).Decode(&reply); err != nil {
		return 0, err
	}
	if reply.Error != nil {
		return 0, fmt.Errorf("%s: %s", response.Status, reply.Error)
	}
	return reply.Count, nil
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

func contains(t *testing.T, what, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("%s lacks %q:\n%s", what, part, text)
		}
	}
}
