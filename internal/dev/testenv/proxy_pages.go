package testenv

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"sync"
)

// Pages spoils a share of the requests as a reverse proxy in trouble does: with a page of its own, in half of the cases
// after it has passed the request on. Give its Hook to [SearchProxy.SetHook].
type Pages struct {
	share    float64
	statuses []int

	mu     sync.Mutex
	random *rand.Rand
	served map[int]int
}

// NewPages chooses by the seed, from the given statuses or else from 404, 429, 502, 503 and 504.
func NewPages(seed uint64, share float64, statuses ...int) *Pages {
	if len(statuses) == 0 {
		statuses = []int{404, 429, 502, 503, 504}
	}
	return &Pages{share: share, statuses: statuses, random: rand.New(rand.NewPCG(seed, 0)), served: map[int]int{}}
}

// Hook chooses the fault of one request.
func (p *Pages) Hook(SearchRequest) Fault {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.random.Float64() >= p.share {
		return Fault{}
	}
	status := p.statuses[p.random.IntN(len(p.statuses))]
	p.served[status]++
	return Fault{Page: status, PassOn: p.random.IntN(2) == 0}
}

// Served returns how many pages had one of these statuses, or how many there were in all if none is given.
func (p *Pages) Served(statuses ...int) (count int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(statuses) == 0 {
		statuses = p.statuses
	}
	for _, status := range statuses {
		count += p.served[status]
	}
	return count
}

func writePage(w http.ResponseWriter, status int, body string) {
	if body == "" {
		body = fmt.Sprintf("<html><body><h1>%d %s</h1></body></html>\n", status, http.StatusText(status))
	}
	w.WriteHeader(status)
	_, _ = io.WriteString(w, body) // the client may have gone
}
