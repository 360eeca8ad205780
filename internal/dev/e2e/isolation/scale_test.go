package isolation

import (
	"fmt"
	"strings"
	"testing"

	"github.com/driftless-sync/driftless/internal/dev/e2e/drill"
	"github.com/driftless-sync/driftless/internal/dev/e2e/harness"
)

func manyMappings(count int) string {
	var config strings.Builder
	config.WriteString("mappings:\n")
	for i := range count {
		fmt.Fprintf(&config, `  - {name: m%d, collection: "%%name%%.items", redis: {key: "%%name%%:m%[1]d:{{_id}}"}}`+"\n", i)
	}
	return config.String()
}

func TestTrafficOfAFirstStartGrowsInStepWithTheMappings(t *testing.T) {
	t.Parallel()
	traffic := func(mappings int) int {
		w := drill.New(t, manyMappings(mappings))
		mongo := w.ProxyMongo()
		w.Insert("items", drill.Numbered(1, 2)...)
		w.Once()
		drill.Equal(t, "keys", len(w.Keys("%name%:m")), 2*mappings)
		return mongo.Carried()
	}
	few, many := traffic(10), traffic(100)
	if t.Logf("bytes to and from MongoDB: %d for 10 mappings, %d for 100", few, many); many > 12*few {
		t.Error("that is over 12 times as many")
	}
}

func TestTooManyMappingsAreRefused(t *testing.T) {
	t.Parallel()
	drill.New(t, manyMappings(1001)).Fails(2, "run", "has 1001 entries, and the limit is 1000")
}

func TestNewTenantCostsFewCommandsHoweverManyThereAre(t *testing.T) {
	t.Parallel()
	const tenants = 10
	w := drill.New(t, `
		mappings:
		  - {name: users, collection: "%name%_t*.users", redis: {key: "%name%:users:{{$db}}:{{_id}}"}}`)
	mongo := w.ProxyMongo()
	target := harness.Target{
		KeyPrefix: "%name%:users:", Key: func(d harness.Doc) string { return d.Database + ":" + d.Text("_id") },
	}
	addTenant := func() {
		name := fmt.Sprintf("%%name%%_t%d.users", len(target.Collections))
		target.Collections = append(target.Collections, name)
		w.Insert(name, `{"_id": 1}`)
	}
	for range tenants {
		addTenant()
	}
	service := w.Serve(1)
	databases, collections := mongo.Count("listDatabases\x00"), mongo.Count("listCollections\x00")
	addTenant()
	w.AwaitExact(target)
	w.Until("the tenant's collections are inspected", func() bool { return collections.Load() > 0 })
	drill.Snapshots(t, service.Stop().Stderr, firsts(1)...)
	if databases.Load() > 0 || collections.Load() > 2 {
		t.Errorf("a new tenant cost %d listDatabases and %d listCollections", databases.Load(), collections.Load())
	}
}
