package changing

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/dev/e2e/drill"
	"github.com/driftless-sync/driftless/internal/dev/e2e/harness"
)

const (
	// churned is how many documents the live writes change. The untouched ones have ids from 1,000 on.
	churned, untouched = 20, 30
	onlyActive         = "    filter: {active: true}\n"
)

func activeIn(target harness.Target) harness.Target {
	target.Stages = `[{"$match": {"active": true}}]`
	return target
}

func stock(w drill.World) {
	w.Insert("items", drill.Products(churned)...)
	w.Insert("items", drill.Documents(1000+untouched, func(int) bson.M {
		return bson.M{"active": true, "note": "untouched", "title": "running shoes"}
	})[1000:]...)
}

func get(ctx context.Context, url string) (status int, body string, _ error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return 0, "", err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, "", err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	return response.StatusCode, string(text), err
}

// finds fails unless a search, with no refresh before it, has so many hits.
func finds(ctx context.Context, index, query string, want int) error {
	_, body, err := get(ctx, index+"/_count?q="+url.QueryEscape(query))
	if err == nil && !strings.HasPrefix(body, fmt.Sprintf(`{"count":%d,`, want)) {
		err = fmt.Errorf("%s in %s: want %d hits, got %s", query, index, want, body)
	}
	return err
}

func search(w drill.World, index string) string { return w.Expand("%search%/" + index) }

// listening is a config's section for a process that serve starts.
const listening = "http: {listen: 0}\n"

// service is a process of `run` with its endpoints.
type service struct {
	*harness.Process
	url string
}

func serve(w drill.World, args ...string) service {
	p := w.Start(append([]string{"run"}, args...)...)
	_, address, _ := strings.Cut(p.AwaitLog("serving status and metrics"), "url=")
	p.AwaitLog(`msg=leading|standby: `)
	return service{p, address}
}

func (s service) wait(ctx context.Context, query string) error {
	status, body, err := get(ctx, s.url+"wait?timeout=2m&"+query)
	if err == nil && status != http.StatusOK {
		err = fmt.Errorf("/wait answered %d: %s", status, body)
	}
	return err
}

// read runs live writes beside an application that writes, waits and searches. It never gets a short or an old result
// from the index that the function names.
func read(w drill.World, via service, index func() string) (stop func()) {
	_, stopWriting := w.Churn("items", 1, churned)
	round := 0
	rounds, stopReading := w.Repeat(func(ctx context.Context) error {
		round++
		_, err := w.Collection("items").UpdateByID(ctx, 1000, bson.M{"$set": bson.M{"round": round}})
		if err = cmp.Or(err, via.wait(ctx, "")); err != nil {
			return err
		}
		time.Sleep(50 * time.Millisecond) // leaves the processor to the story
		return cmp.Or(finds(ctx, index(), fmt.Sprint("round:", round), 1), finds(ctx, index(), "note:untouched", untouched))
	})
	w.Until("the application has read its write", func() bool { return rounds.Load() > 0 })
	return func() {
		stopWriting()
		stopReading()
	}
}

type planned struct {
	Mapping, Sink, Action string
	Reasons, Notes        []string
	Now                   int `json:"documents_now"`
	After                 int `json:"documents_after"`
	Samples               []struct {
		Before, After struct {
			Body    map[string]any
			LeftOut string `json:"left_out"`
		}
	}
}

// plan returns the plans by "mapping/sink".
func plan(t *testing.T, w drill.World) map[string]planned {
	t.Helper()
	var report struct{ Targets []planned }
	drill.Equal(t, "exit status of plan", w.RunJSON(&report, "plan").Code, 0)
	plans := map[string]planned{}
	for _, p := range report.Targets {
		plans[p.Mapping+"/"+p.Sink] = p
	}
	return plans
}

func inPhase(phase string) func(drill.Target) bool {
	return func(target drill.Target) bool { return target.Phase == phase }
}

// awaitIndexes waits until the world has so many, beside the control index.
func awaitIndexes(w drill.World, count int) {
	w.Until(fmt.Sprint("there are ", count, " indexes"), func() bool { return len(w.Indexes()) == count+1 })
}
