package models

import (
	"fmt"
	"io"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/dev/e2e/drill"
	"github.com/driftless-sync/driftless/internal/dev/e2e/harness"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

const semanticConfig = `mappings:
  - name: items
    collection: %name%.items
    embed: {using: small, from: name, to: vector}
    elasticsearch: {index: "%name%-items"}
    redis: {key: "%name%:items:{{_id}}"}
  - name: plain
    collection: %name%.items
    elasticsearch: {index: "%name%-plain"}
`

var (
	embedded = harness.Target{Collections: []string{"items"}, Index: "%name%-items", KeyPrefix: "%name%:items:", Embed: "name"}
	plain    = harness.Target{Collections: []string{"items"}, Index: "%name%-plain"}
)

func semanticWorld(t *testing.T, documents int) (w drill.World, model *testenv.FakeModel, config string) {
	t.Parallel()
	w = drill.New(t, "")
	model, config = w.StartModel()
	config += semanticConfig
	w.Config(config)
	w.Insert("items", drill.Documents(documents, func(id int) bson.M { return bson.M{"name": fmt.Sprint("text ", id%150), "price": id} })...)
	return w, model, config
}

type planned struct {
	Targets []struct {
		Mapping, Action string
		Texts           *int `json:"texts_to_embed"`
	}
}

func TestATextIsEmbeddedOnce(t *testing.T) {
	w, model, config := semanticWorld(t, 200)
	w.Insert("items", `{"_id": "no text", "name": ""}`)
	w.Config(config + "http: {listen: '127.0.0.1:0'}")
	var plan planned
	w.RunJSON(&plan, "plan", "items")
	drill.Equal(t, "texts to embed", *plan.Targets[0].Texts, 150)
	drill.Contains(t, "preview", w.MustRun("preview", "items", "--id", "3").Stdout, "the vector by fake of: text 3")
	drill.Equal(t, "calls of plan and preview", model.Calls.Load(), 0)

	service := w.Serve(3)
	w.Update("items", 1, `{"$set": {"name": "changed"}}`)
	w.AwaitExact(embedded)
	calls := model.Calls.Load()
	w.UpdateAll("items", bson.M{"$inc": bson.M{"price": 1}})
	w.AwaitExact(embedded)
	response, err := http.Get(regexp.MustCompile(`url=(\S+)`).FindStringSubmatch(service.Log())[1] + "metrics")
	testenv.Must(t, err)
	defer response.Body.Close()
	metrics, err := io.ReadAll(response.Body)
	testenv.Must(t, err)
	drill.Mentions(t, string(metrics), `driftless_embedded_texts_total\{.*model="fake".*\} 151\n`, `driftless_embedding_tokens_total.* 302\n`,
		fmt.Sprintf(`driftless_embedding_calls_total.*"ok"\} %d\n`, calls), `driftless_embedding_cache_hits_total.* [1-9]`)
	service.Kill()

	config = strings.Replace(config, `-items"}`, `-items", mappings: {properties: {name: {type: text, analyzer: english}}}}`, 1)
	w.Config(config)
	drill.Mentions(t, w.MustRun("plan").Stdout, "texts to embed: 0")
	drill.Snapshots(t, w.Once().Stderr, "mapping_changed")
	w.AssertExact(embedded)
	w.MustRun("verify")
	drill.Contains(t, "explain", w.MustRun("explain", "items", "--id", "1").Stdout, "in_sync")
	drill.Equal(t, "calls", model.Calls.Load(), calls)
	drill.Equal(t, "the most that a text was embedded", slices.Max(slices.Collect(maps.Values(model.Embedded()))), 1)

	w.Command("SET", "%name%:items:2", `{"_id":2,"name":"text 2","price":3,"vector":[0.5,0.5,0.5,0.5]}`)
	drill.Mentions(t, w.Run("verify", "--repair").Stdout, `stale .*:items:2.* vector`)
	w.AssertExact(embedded)

	w.Config(strings.Replace(config, "model: fake", "model: better", 1))
	drill.Mentions(t, w.MustRun("plan").Stdout, "because embed has changed", "texts to embed: 151")
	w.Update("items", 1, `{"$set": {"name": "only for the better model"}}`)
	drill.Snapshots(t, w.Once().Stderr, "mapping_changed", "mapping_changed")
	drill.Equal(t, "embeddings of a text that came with the new model", model.Embedded()["only for the better model"], 1)
	w.MustRun("verify")
}

func TestOnlyTheModelsMappingsWaitForIt(t *testing.T) {
	w, model, _ := semanticWorld(t, 20)
	service := w.Serve(3)
	release := make(chan struct{})
	model.Intercept(func(_ http.ResponseWriter, r *http.Request, _ []string) bool {
		select {
		case <-release:
		case <-r.Context().Done():
		}
		return false
	})
	w.Update("items", 1, `{"$set": {"name": "while it hangs"}}`)
	w.Delete("items", 2)
	w.AwaitExact(plain)
	w.Until("the delete is through", func() bool { return w.Get("%name%:items:2") == "" })
	close(release)
	w.AwaitExact(embedded)

	model.Fail(http.StatusServiceUnavailable, `{"error": {"message": "loading"}}`)
	w.Update("items", 3, `{"$set": {"name": "while it is down"}}`)
	w.AwaitExact(plain)
	w.AwaitTarget("items/redis", func(s drill.Target) bool { return s.Stuck != nil && strings.Contains(s.Stuck.Reason, "loading") })
	service.Stop()
	drill.Equal(t, "documents that are behind", w.Compare(embedded.RedisOnly()).Stale, []string{w.Expand("%name%:items:3")})
	model.Intercept(nil)
	drill.Snapshots(t, w.Once().Stderr)
	w.AssertExact(embedded, plain)
	drill.Equal(t, "dead letters", w.Letters(), nil)
	drill.Equal(t, "the most that a text was embedded", slices.Max(slices.Collect(maps.Values(model.Embedded()))), 1)
}

func TestAModelThatHangsDelaysNoCopyAndNoJobOfAnotherMapping(t *testing.T) {
	w, model, config := semanticWorld(t, 20)
	w.Config(config + "snapshot: {parallelism: 1}")
	release, arrived := make(chan struct{}), atomic.Bool{}
	hang := func(release chan struct{}) {
		arrived.Store(false)
		model.Intercept(func(_ http.ResponseWriter, r *http.Request, _ []string) bool {
			arrived.Store(true)
			select {
			case <-release:
			case <-r.Context().Done():
			}
			return false
		})
	}
	hang(release)
	w.Serve(0)
	w.Until("the copy waits for the model", arrived.Load)
	w.MustRun("resnapshot", "plain")
	close(release)
	w.AwaitExact(embedded, plain)

	release = make(chan struct{})
	hang(release)
	w.MustRun("pause", "items")
	w.MustRun("pause", "plain")
	w.Update("items", 1, `{"$set": {"name": "while it hangs"}}`)
	w.Start("resume", "items")
	w.Until("the job waits for the model", arrived.Load)
	w.MustRun("resume", "plain")
	w.AwaitExact(plain)
	close(release)
	w.AwaitExact(embedded)
}

func TestATextThatKeepsChangingIsWrittenAllTheSame(t *testing.T) {
	w, model, _ := semanticWorld(t, 2)
	w.Serve(3)
	model.Fail(http.StatusServiceUnavailable, `{}`)
	w.Update("items", 1, `{"$set": {"name": "while it is down"}}`)
	w.AwaitTarget("items/redis", func(s drill.Target) bool { return s.Stuck != nil })
	var edits atomic.Int64
	model.Intercept(func(http.ResponseWriter, *http.Request, []string) bool {
		w.UpdateAll("items", bson.M{"$set": bson.M{"name": fmt.Sprint("edit ", edits.Add(1))}})
		return false
	})
	w.Until("an edit is written", func() bool { return strings.Contains(w.Get("%name%:items:1"), "edit") })
	model.Intercept(nil)
	w.AwaitExact(embedded)
}

func TestATextThatIsTooLongIsADeadLetterUntilItIsChunked(t *testing.T) {
	w, model, config := semanticWorld(t, 20)
	model.Intercept(func(w http.ResponseWriter, _ *http.Request, texts []string) bool {
		tooLong := slices.ContainsFunc(texts, func(text string) bool { return len(text) > 50 })
		if tooLong {
			http.Error(w, `{"error": {"message": "input is too large to process"}}`, http.StatusInternalServerError)
		}
		return tooLong
	})
	w.Once()
	w.Update("items", 1, bson.M{"$set": bson.M{"name": strings.Repeat("A sentence of some words. ", 3)}})
	w.Once()
	short := embedded
	short.Stages = `[{"$match": {"_id": {"$ne": 1}}}]`
	w.AssertExact(short)
	drill.Contains(t, "the letter", w.Letters()[0].Reason, "too large", "embed.chunk")
	w.MustRun("verify")

	w.Config(strings.Replace(config, "to: vector", "to: passages, chunk: {size: 50}", 1))
	w.Once()
	drill.Equal(t, "dead letters", w.Letters(), nil)
	drill.Equal(t, "chunks", strings.Count(w.Get("%name%:items:1"), `{"text":"A sentence of some words.","vector":[`), 3)
	w.MustRun("verify")
}

func TestCheckComparesTheVectorWithItsField(t *testing.T) {
	w, model, config := semanticWorld(t, 2)
	drill.Mentions(t, w.MustRun("check").Stdout, "vectors of 4 numbers", `vector of mapping items has no vector type`, `(dimension|dims): 4`)
	wrong := strings.NewReplacer(`-items"}`, `-items", mappings: {properties: {vector: {type: knn_vector, dimension: 5}}}}`, "from: name", "from: [name, absent]")
	w.Config(wrong.Replace(config))
	drill.Mentions(t, w.Run("check").Stdout, "takes vectors of 5 numbers, but the model fake gives 4", "embeds absent, which has no text")
	model.Fail(http.StatusNotFound, `{"error": "no such model"}`)
	drill.Mentions(t, w.Run("check").Stdout, "cannot use the model fake: .*no such model")
}
