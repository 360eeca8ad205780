package isolation

import (
	"fmt"
	"maps"
	"strings"
	"sync"

	"github.com/driftless-sync/driftless/internal/dev/e2e/drill"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

// writes counts the documents that are sent to each index, by its public name without the world's.
type writes struct {
	mu     sync.Mutex
	counts map[string]int
	// fault, if set, is asked about each bulk request once it is counted.
	fault func(index string, items int) testenv.Fault
}

func countWrites(w drill.World) *writes {
	c := &writes{counts: map[string]int{}}
	w.ProxySearch().SetHook(func(request testenv.SearchRequest) testenv.Fault {
		c.mu.Lock()
		defer c.mu.Unlock()
		last := ""
		for _, item := range request.Items {
			if name, _, isData := strings.Cut(item.Index, ".driftless."); isData {
				last = strings.TrimPrefix(name, w.Name+"-")
				c.counts[last]++
			}
		}
		if c.fault == nil || last == "" {
			return testenv.Fault{}
		}
		return c.fault(last, len(request.Items))
	})
	return c
}

// take returns the counts since it was last called.
func (c *writes) take() map[string]int {
	c.mu.Lock()
	defer c.mu.Unlock()
	defer clear(c.counts)
	return maps.Clone(c.counts)
}

func (c *writes) setFault(fault func(index string, items int) testenv.Fault) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.fault = fault
}

func block(w drill.World, alias string, blocked bool) {
	w.Request("PUT", "/"+w.Physical(alias)+"/_settings", fmt.Sprintf(`{"index.blocks.write": %t}`, blocked))
}

func firsts(count int) []string {
	return strings.Fields(strings.Repeat("first_snapshot ", count))
}
