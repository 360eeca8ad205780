package embed

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/driftless-sync/driftless/internal/dev/testenv"
	"github.com/driftless-sync/driftless/mapping"
)

type memoryCache struct{ vectors sync.Map }

func (c *memoryCache) Vectors(_ context.Context, texts []mapping.Text, _ bool) (map[mapping.Text][]float32, error) {
	found := map[mapping.Text][]float32{}
	for _, text := range texts {
		if vector, ok := c.vectors.Load(text); ok {
			found[text] = vector.([]float32)
		}
	}
	return found, nil
}

func (c *memoryCache) KeepVectors(ctx context.Context, fresh map[mapping.Text][]float32) (map[mapping.Text][]float32, error) {
	for text, vector := range fresh {
		c.vectors.LoadOrStore(text, vector)
	}
	return c.Vectors(ctx, slices.Collect(maps.Keys(fresh)), false)
}

type fixture struct {
	*Models
	t       *testing.T
	fake    *testenv.FakeModel
	mapping *mapping.Mapping
}

func newFixture(t *testing.T) fixture {
	t.Parallel()
	model, fake := mapping.Model{Name: "fake"}, testenv.StartFakeModel(2)
	t.Cleanup(fake.Close)
	m, err := mapping.Compile(mapping.Definition{
		Collections: []string{"a.b"}, Key: "{{_id}}", Format: mapping.FormatJSON,
		Embed: []mapping.Embedding{{Model: model, From: []string{"t"}, To: "v"}},
	})
	testenv.Must(t, err)
	return fixture{New(new(memoryCache), []Server{{Model: model, URL: fake.URL + "/v1", Batch: 4, Parallelism: 3}}), t, fake, m}
}

// embed returns the error for each text, and checks the vectors of the others.
func (f fixture) embed(texts ...string) (errs []error) {
	var bodies [][]byte
	for _, text := range texts {
		bodies = append(bodies, fmt.Appendf(nil, `{"t":%q}`, text))
	}
	batch := f.Start(f.t.Context(), f.mapping, bodies)
	batch.Wait(f.t.Context())
	for i, text := range texts {
		body, err := batch.Body(i)
		var got struct{ V []float64 }
		if errs = append(errs, err); err == nil && (json.Unmarshal(body, &got) != nil || !slices.Equal(got.V, testenv.FakeVector("fake", text, 2))) {
			f.t.Errorf("%s has the wrong vector", body)
		}
	}
	return errs
}

func TestATextIsEmbeddedOnceWhoeverAsks(t *testing.T) {
	f := newFixture(t)
	var texts []string
	for i := range 96 {
		texts = append(texts, fmt.Sprint("text ", i%48))
	}
	var arrived atomic.Int64
	together := make(chan struct{})
	f.fake.Intercept(func(http.ResponseWriter, *http.Request, []string) bool {
		if arrived.Add(1) == 3 {
			close(together)
		}
		<-together
		return false
	})
	var callers sync.WaitGroup
	for range 8 {
		callers.Go(func() {
			if err := errors.Join(f.embed(texts...)...); err != nil {
				t.Error(err)
			}
		})
	}
	callers.Wait()
	if counts := slices.Collect(maps.Values(f.fake.Embedded())); len(counts) != 48 || slices.Max(counts) != 1 || f.fake.Peak.Load() != 3 {
		t.Errorf("embedded %v, %d at once", f.fake.Embedded(), f.fake.Peak.Load())
	}
}

func TestABadAnswerIsNeverStored(t *testing.T) {
	item := func(index int, vector string) string {
		return fmt.Sprintf(`{"index":%d,"embedding":%s}`, index, vector)
	}
	for name, data := range map[string]string{
		"too few":         item(0, "[1,2]"),
		"one index twice": item(0, "[1,2]") + "," + item(0, "[1,2]"),
		"a wrong index":   item(0, "[1,2]") + "," + item(2, "[1,2]"),
		"uneven":          item(0, "[1,2]") + "," + item(1, "[1]"),
		"another length":  item(0, "[1,2,3]") + "," + item(1, "[1,2,3]"),
		"empty":           item(0, "[]") + "," + item(1, "[]"),
		"null":            item(0, "[1,2]") + "," + item(1, "[null,null]"),
		"too large":       item(0, "[1,2]") + "," + item(1, "[1e99,1]"),
		"base64":          item(0, `"AAAA"`) + "," + item(1, `"AAAA"`),
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			testenv.Must(t, f.embed("first")[0])
			f.fake.Intercept(func(w http.ResponseWriter, _ *http.Request, _ []string) bool {
				f.fake.Intercept(nil)
				_, _ = fmt.Fprintf(w, `{"data":[%s]}`, data)
				return true
			})
			testenv.Must(t, errors.Join(f.embed("a", "b")...))
			if failed := f.Counts(mapping.Model{Name: "fake"}); f.fake.Calls.Load() != 3 || failed.Texts.Load() != 3 {
				t.Errorf("%d calls embedded %d texts", f.fake.Calls.Load(), failed.Texts.Load())
			}
		})
	}
}

func TestOnlyATextThatTheModelRefusesIsRefused(t *testing.T) {
	for _, c := range []struct {
		status          int
		message         string
		always, refused bool
	}{
		{400, "maximum context length", false, true},
		{413, "", false, true},
		{500, "input (600 tokens) is too large to process", false, true},
		{500, "out of memory", false, false},
		{400, "no such model", true, false},
		{401, "bad key", true, false},
		{429, "slow down", true, false},
	} {
		t.Run(fmt.Sprint(c.status, c.message), func(t *testing.T) {
			f := newFixture(t)
			f.fake.Intercept(func(w http.ResponseWriter, _ *http.Request, texts []string) bool {
				fails := c.always || slices.Contains(texts, "bad")
				if w.Header().Set("Retry-After", "60"); fails {
					http.Error(w, fmt.Sprintf(`{"error":{"message":%q}}`, c.message), c.status)
				}
				return fails
			})
			errs := f.embed("a", "bad", "c")
			if errs[1] == nil || errors.As(errs[1], new(Refusal)) != c.refused || c.refused && errors.Join(errs[0], errs[2]) != nil ||
				errors.As(errs[0], new(Refusal)) || strings.Contains(errs[1].Error(), "bad key") {
				t.Errorf("got %v", errs)
			}
			if calls := f.fake.Calls.Load(); !c.refused && (f.embed("d")[0] == nil || f.fake.Calls.Load() != calls) {
				t.Error("it did not wait as long as it was told to")
			}
		})
	}
}

func TestARefusalThatPassesRefusesNothing(t *testing.T) {
	f := newFixture(t)
	f.fake.Intercept(func(w http.ResponseWriter, _ *http.Request, _ []string) bool {
		f.fake.Intercept(nil)
		http.Error(w, `{"error":{"message":"no such model"}}`, http.StatusBadRequest)
		return true
	})
	testenv.Must(t, f.embed("a")[0])
}
