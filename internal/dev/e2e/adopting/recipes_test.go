package adopting

import (
	"strings"
	"testing"

	"github.com/driftless-sync/driftless/internal/dev/e2e/drill"
)

func TestTheReferencesRecipeFollowsEachJoin(t *testing.T) {
	t.Parallel()
	w := recipe(t, "References as people store them", "shop", "orders")
	w.Insert("orders", `{"_id": 1, "customer_id": "65af0c0ffee0ddba11ad0b0e", "product_ids": [1, 2], "tenant": "a", "region": "b"}`)
	for _, joined := range []string{"customers", "products", "taxes"} {
		w.SetImages(joined, true)
	}
	w.Once()
	w.Insert("customers", `{"_id": {"$oid": "65af0c0ffee0ddba11ad0b0e"}, "name": "ann"}`)
	w.Insert("products", `{"_id": 2, "name": "kettle"}`)
	w.Insert("taxes", `{"tenant": "a", "region": "b", "rate": 19}`)
	drill.Snapshots(t, w.Once().Stderr)
	finds(t, w.World, "%name%", `{"query_string": {"query": "customer.name:ann AND products.name:kettle AND tax.rate:19"}}`, 1)
}

func TestTheAliasRecipeFindsBothCollections(t *testing.T) {
	t.Parallel()
	w := recipe(t, "Several collections behind one alias", "cms", "site")
	w.Insert("articles", `{"_id": 1, "title": "tea"}`)
	w.Insert("videos", `{"_id": 1, "title": "tea"}`)
	w.Once()
	drill.Equal(t, "hits", w.IDs("%name%"), []string{"articles:1", "videos:1"})
}

func TestTheRedisRecipesAnswerTheirCommands(t *testing.T) {
	t.Parallel()
	mappings := fromDocs(t, "recipes.md", "(?s)## (?:Lookups and sessions|Tags and leaderboards)\n.*?\nmappings:\n(.*?)```", 2)
	own := strings.NewReplacer("app.", "%name%.", "shop.", "%name%.", `key: "`, `key: "%name%:`)
	w := drill.New(t, drill.WithImages("mappings:\n"+own.Replace(strings.Join(mappings, ""))))
	w.Insert("users", `{"_id": 7, "email": "Ann@example.com"}`)
	w.Insert("sessions", `{"_id": 1, "ends": {"$date": "2200-01-01T00:00:00Z"}}`, `{"_id": 2, "ends": {"$date": "2001-01-01T00:00:00Z"}}`)
	w.Insert("products", `{"_id": 1, "tags": ["red"], "category": "tea"}`, `{"_id": 2, "category": "tea", "sales": 3}`)
	w.Once()
	drill.Equal(t, "the id", w.Get("%name%:email:ann@example.com"), "7")
	drill.Equal(t, "sessions", w.Keys("%name%:session:"), []string{w.Name + ":session:1"})
	drill.Equal(t, "red products", w.Redis.SMembers(t.Context(), w.Name+":tag:red").Val(), []string{"1"})
	drill.Equal(t, "best sellers", w.Redis.ZRevRange(t.Context(), w.Name+":top:tea", 0, 9).Val(), []string{"2", "1"})
}
