package shaping

import (
	"fmt"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/dev/e2e/drill"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

func TestHashIsReplacedWhole(t *testing.T) {
	t.Parallel()
	w := drill.New(t, `
		mappings:
		  - {collection: "%name%.items", redis: {key: "%name%:items:{{_id}}", type: hash}}`)
	target := keys("items", "items", "")
	target.Hash = true
	w.Insert("items", `{"_id": 1, "f0": "text"}`, `{"_id": 2, "sub": {"a": [1, 2.0]}, "none": null, "gone": 1}`)
	service := serve(w)
	w.AssertExact(target)

	w.Update("items", 2, `{"$unset": {"gone": 1}}`)
	for round := 1; round <= 20; round++ {
		name := fmt.Sprint("f", round)
		w.Replace("items", 1, bson.M{name: "text"})
		w.Eventually(func() error {
			for range 20 {
				fields, err := w.Redis.HGetAll(t.Context(), w.Name+":items:1").Result()
				testenv.Must(t, err)
				if len(fields) != 2 {
					t.Fatalf("a reader saw %v, want _id and one field", fields)
				}
				if fields[name] != "" {
					return nil
				}
			}
			return fmt.Errorf("the hash lacks %s", name)
		})
	}
	w.AwaitExact(target)
	assertCalm(t, service)
}

func TestKeysExpireByDesignAndLoseTheirTTLWithTheSetting(t *testing.T) {
	t.Parallel()
	const config = `
		mappings:
		  - {name: long, collection: "%%name%%.items", redis: {key: "%%name%%:long:{{_id}}"%s}}
		  - {name: short, collection: "%%name%%.items", redis: {key: "%%name%%:short:{{_id}}", ttl: 1s}}`
	w := drill.New(t, fmt.Sprintf(config, ", ttl: 1h"))
	ttl := func() time.Duration {
		left, err := w.Redis.TTL(t.Context(), w.Name+":long:1").Result()
		testenv.Must(t, err)
		return left
	}
	long := keys("items", "long", "")
	w.Insert("items", `{"_id": 1}`, `{"_id": 2}`)
	service := serve(w)
	testenv.Must(t, w.Redis.Expire(t.Context(), w.Name+":long:1", 10*time.Minute).Err())
	w.Update("items", 1, `{"$set": {"n": 1}}`)
	w.AwaitExact(long)
	if left := ttl(); left <= 10*time.Minute || left > time.Hour {
		t.Fatalf("after a write the key has %s left, want about an hour", left)
	}
	w.AwaitExact(keys("nothing", "short", ""))
	w.MustRun("verify")
	assertCalm(t, service)
	service.Stop()

	w.Config(fmt.Sprintf(config, ""))
	w.Once()
	w.AssertExact(long)
	drill.Equal(t, "TTL without the setting", ttl(), -1)
}

func TestInvalidateDeletesOnlyTheKeysOfChangedDocuments(t *testing.T) {
	t.Parallel()
	w := drill.New(t, drill.WithImages(`
		mappings:
		  - name: pages
		    collection: %name%.products
		    pipeline: [`+brandLookup+`]
		    redis: {key: "%name%:page:{{slug}}", mode: invalidate}`))
	fill := func(slugs ...string) {
		for _, slug := range slugs {
			w.Command("SET", "%name%:page:"+slug, "cached")
		}
	}
	assertCached := func(slugs ...string) {
		t.Helper()
		for i, slug := range slugs {
			slugs[i] = w.Name + ":page:" + slug
			drill.Equal(t, slugs[i], w.Get(slugs[i]), "cached")
		}
		drill.Equal(t, "keys", w.Keys("%name%:page:"), slugs)
	}
	w.Insert("brands", `{"_id": 1}`)
	w.Insert("products", `{"_id": 1, "slug": "changed"}`, `{"_id": 2, "slug": "deleted"}`, `{"_id": 3, "slug": "old"}`,
		`{"_id": 4, "slug": "joined", "brand_id": 1}`, `{"_id": 5, "slug": "quiet"}`)
	fill("changed", "quiet", "foreign")
	service := serve(w)
	assertCached("foreign")

	fill("changed", "deleted", "old", "new", "joined", "quiet", "inserted")
	w.Update("products", 1, `{"$set": {"n": 1}}`)
	w.Delete("products", 2)
	w.Update("products", 3, `{"$set": {"slug": "new"}}`)
	w.Update("brands", 1, `{"$set": {"n": 1}}`)
	w.Insert("products", `{"_id": 6, "slug": "inserted"}`)
	w.Once()
	assertCached("foreign", "quiet")
	drill.Contains(t, "verify", w.MustRun("verify", "--repair").Stdout, "skipped")
	assertCalm(t, service)
	service.Stop()

	fill("changed")
	w.Once()
	assertCached("changed", "foreign", "quiet")
}
