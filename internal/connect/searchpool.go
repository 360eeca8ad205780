package connect

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/elastic/elastic-transport-go/v8/elastictransport"
)

// maxFailures makes the longest rest of an address about a minute.
const maxFailures = 7

// address is one URL of the search server.
type address struct {
	*elastictransport.Client
	// failures counts those since its last good answer.
	failures  int
	restUntil time.Time
}

// addressPool takes the addresses that work in turn. The transport's own pool cannot serve: it counts any status as a
// good answer, and would leave the only good address out for a minute after one cut connection.
type addressPool struct {
	mu        sync.Mutex
	addresses []*address
	turn      int
}

// Perform sends a request once. A GET changes nothing, so it goes on to the next address if one fails.
func (p *addressPool) Perform(request *http.Request) (*http.Response, error) {
	isRead := request.Method == http.MethodGet && (request.Body == nil || request.Body == http.NoBody)
	for try := 1; ; try++ {
		a := p.choose(isRead && try == 1)
		response, err := a.Perform(request.Clone(request.Context()))
		if errors.Is(request.Context().Err(), context.Canceled) {
			return response, err
		}
		// The server's own errors are JSON, and would be the same at any address.
		failed := err != nil || response.StatusCode >= http.StatusInternalServerError ||
			response.StatusCode >= http.StatusBadRequest && !strings.Contains(response.Header.Get("Content-Type"), "json")
		p.note(a, failed)
		if !failed || !isRead || try == len(p.addresses) || request.Context().Err() != nil {
			return response, err
		}
		if err == nil {
			_ = response.Body.Close()
		}
	}
}

// choose returns the next of the addresses with the fewest failures. One that has rested is tried again only with a
// read, since a write to a frozen node would wait far longer, and leave its outcome unknown.
func (p *addressPool) choose(mayProbe bool) *address {
	p.mu.Lock()
	defer p.mu.Unlock()
	best := p.turn % len(p.addresses)
	for n := range p.addresses {
		i := (p.turn + n) % len(p.addresses)
		if a := p.addresses[i]; mayProbe && a.failures > 0 && time.Now().After(a.restUntil) {
			a.rest()
			return a
		} else if a.failures < p.addresses[best].failures {
			best = i
		}
	}
	p.turn = best + 1
	return p.addresses[best]
}

func (p *addressPool) note(a *address, failed bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !failed {
		a.failures = 0
		return
	}
	a.failures = min(a.failures+1, maxFailures)
	a.rest()
}

func (a *address) rest() { a.restUntil = time.Now().Add(time.Second << (a.failures - 1)) }
