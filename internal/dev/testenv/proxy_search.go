package testenv

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"maps"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

// SearchProxy stands between clients and the nodes of a search server, and spoils the requests that its hook picks.
type SearchProxy struct {
	URL string

	targets []*url.URL
	// overdue counts, for each target, the requests that were given up on and are still there.
	overdue    []atomic.Int32
	maxOverdue atomic.Int32
	turn       atomic.Int64
	server     *http.Server
	transport  *http.Transport
	life       context.Context // ends at Close
	end        context.CancelFunc

	mu              sync.Mutex
	hook            func(SearchRequest) Fault
	bodyLimit       int
	timeout         time.Duration
	requests, bulks int
}

// SearchRequest is what a hook sees.
type SearchRequest struct {
	Method, Path string
	Header       http.Header
	Body         []byte     // uncompressed
	Bulk         int        // 1 for the proxy's first bulk request, and so on; 0 for any other request
	Items        []BulkItem // of a bulk request
}

// Fault is what happens to one request. The zero value lets it through.
type Fault struct {
	// Delay and Hold keep the request back, for a time or until the channel is closed. It then reaches the server
	// even if the client has gone, as a request that is late in the network does.
	Delay time.Duration
	Hold  <-chan struct{}

	Status     int                 // answer with this status; the server sees nothing
	RejectItem func(BulkItem) bool // answer 429 for these items of a bulk request; the server sees only the others
	DropReply  bool                // once the server has answered, break the connection

	// ItemStatus and ItemError, a JSON object, replace the 429 of RejectItem.
	ItemStatus int
	ItemError  string

	// Page answers with this status and an HTML page of the proxy's own, or with PageBody if that is set. The server
	// sees nothing, unless PassOn is set: then it gets the request first.
	Page     int
	PageBody string
	PassOn   bool
}

// ProxySearch starts a proxy to a search server for as long as the test lasts. Given several nodes it takes them in
// turn, and skips one that refuses the connection.
func ProxySearch(tb testing.TB, nodeURLs ...string) *SearchProxy {
	tb.Helper()
	return proxySearch(tb, nodeURLs, nil)
}

// ProxySearchTLS is ProxySearch with HTTPS towards the clients, for servers that have no TLS of their own.
func ProxySearchTLS(tb testing.TB, serverURL string, config *tls.Config) *SearchProxy {
	tb.Helper()
	return proxySearch(tb, []string{serverURL}, config)
}

// proxySearch serves HTTPS unless config is nil.
func proxySearch(tb testing.TB, nodeURLs []string, config *tls.Config) *SearchProxy {
	tb.Helper()
	var targets []*url.URL
	for _, nodeURL := range nodeURLs {
		target, err := url.Parse(nodeURL)
		if err != nil {
			tb.Fatal("a proxy needs a valid server URL")
		}
		targets = append(targets, target)
	}
	listener, err := net.Listen("tcp4", "127.0.0.1:0")
	Must(tb, err)
	own := url.URL{Scheme: "http", User: targets[0].User, Host: listener.Addr().String()}
	if config != nil {
		own.Scheme, listener = "https", tls.NewListener(listener, config)
	}
	p := &SearchProxy{URL: own.String(), targets: targets, transport: &http.Transport{MaxIdleConnsPerHost: 16}}
	p.overdue = make([]atomic.Int32, len(targets))
	p.life, p.end = context.WithCancel(context.Background())
	p.server = &http.Server{Handler: http.HandlerFunc(p.serve), ErrorLog: log.New(io.Discard, "", 0)}
	go func() { _ = p.server.Serve(listener) }()
	tb.Cleanup(p.Close)
	return p
}

// SetHook sets the function that is asked about each request, from many goroutines at once. It may block. A nil hook
// lets everything through.
func (p *SearchProxy) SetHook(hook func(SearchRequest) Fault) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.hook = hook
}

// LimitBody answers 413 to requests of more than so many uncompressed bytes. Zero lifts the limit.
func (p *SearchProxy) LimitBody(bytes int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.bodyLimit = bytes
}

// LimitWait answers 504 once a node has been silent for so long. The request stays with the node, and so lands late
// if that was paused. Zero lifts the limit.
func (p *SearchProxy) LimitWait(timeout time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.timeout = timeout
}

// CheckHealth passes over a node while it has so many requests that LimitWait gave up on, as load balancers do.
func (p *SearchProxy) CheckHealth(failures int32) { p.maxOverdue.Store(failures) }

// Requests returns how many requests have arrived, spoilt or not.
func (p *SearchProxy) Requests() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.requests
}

// Bulks returns how many of the requests were bulk requests.
func (p *SearchProxy) Bulks() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.bulks
}

// Close ends the proxy. Requests that it holds back never reach the server.
func (p *SearchProxy) Close() {
	p.end()
	_ = p.server.Close()
	p.transport.CloseIdleConnections()
}

func (p *SearchProxy) serve(w http.ResponseWriter, r *http.Request) {
	body, err := uncompressedBody(r)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	request := SearchRequest{Method: r.Method, Path: r.URL.Path, Header: r.Header, Body: body}
	fault := p.judge(&request)
	p.wait(fault)
	if fault.Status != 0 {
		writeFailure(w, fault.Status, "injected by the test proxy")
		return
	}
	if fault.Page != 0 && !fault.PassOn {
		writePage(w, fault.Page, fault.PageBody)
		return
	}
	var reply searchReply
	if fault.RejectItem != nil && len(request.Items) > 0 {
		reply, err = rejectItems(request.Items, fault, func(rest []byte) (searchReply, error) {
			return p.forward(r, rest)
		})
	} else {
		reply, err = p.forward(r, body)
	}
	if fault.DropReply {
		panic(http.ErrAbortHandler)
	}
	switch {
	case fault.Page != 0:
		writePage(w, fault.Page, fault.PageBody)
		return
	case errors.Is(err, errSilent):
		writePage(w, http.StatusGatewayTimeout, "")
		return
	case err != nil:
		writeFailure(w, http.StatusBadGateway, err.Error())
		return
	}
	maps.Copy(w.Header(), reply.header)
	w.Header().Del("Content-Length")
	w.WriteHeader(reply.status)
	_, _ = w.Write(reply.body) // the client may have gone
}

// judge counts and completes a request, and chooses its fault.
func (p *SearchProxy) judge(request *SearchRequest) Fault {
	p.mu.Lock()
	p.requests++
	if strings.HasSuffix(request.Path, "/_bulk") {
		p.bulks++
		request.Bulk = p.bulks
	}
	hook, limit := p.hook, p.bodyLimit
	p.mu.Unlock()
	if limit > 0 && len(request.Body) > limit {
		return Fault{Status: http.StatusRequestEntityTooLarge}
	}
	if hook == nil {
		return Fault{}
	}
	if request.Bulk > 0 {
		request.Items = parseBulk(request.Path, request.Body)
	}
	return hook(*request)
}

func (p *SearchProxy) wait(fault Fault) {
	select {
	case <-time.After(fault.Delay):
	case <-p.life.Done():
	}
	if fault.Hold != nil {
		select {
		case <-fault.Hold:
		case <-p.life.Done():
		}
	}
}

type searchReply struct {
	status int
	header http.Header
	body   []byte
}

var errSilent = errors.New("the node did not answer in time")

func (p *SearchProxy) forward(r *http.Request, body []byte) (searchReply, error) {
	type outcome struct {
		reply searchReply
		err   error
	}
	done, first, r := make(chan outcome, 1), int(p.turn.Add(1)), r.Clone(p.life)
	for range p.targets {
		if most := p.maxOverdue.Load(); most > 0 && p.overdue[first%len(p.targets)].Load() >= most {
			first++
		}
	}
	var asked atomic.Int32
	go func() {
		var o outcome
		for i := range p.targets {
			asked.Store(int32((first + i) % len(p.targets)))
			o.reply, o.err = p.forwardTo(p.targets[asked.Load()], r, body)
			if !errors.Is(o.err, syscall.ECONNREFUSED) {
				break
			}
		}
		done <- o
	}()
	var expired <-chan time.Time
	p.mu.Lock()
	if p.timeout > 0 {
		expired = time.After(p.timeout)
	}
	p.mu.Unlock()
	select {
	case o := <-done:
		return o.reply, o.err
	case <-expired:
		overdue := &p.overdue[asked.Load()]
		overdue.Add(1)
		go func() {
			<-done
			overdue.Add(-1)
		}()
		return searchReply{}, errSilent
	}
}

func (p *SearchProxy) forwardTo(target *url.URL, r *http.Request, body []byte) (searchReply, error) {
	address := strings.TrimSuffix(target.String(), "/") + r.URL.RequestURI()
	out, err := http.NewRequestWithContext(p.life, r.Method, address, bytes.NewReader(body))
	if err != nil {
		return searchReply{}, err
	}
	out.Header = r.Header.Clone()
	out.Header.Del("Content-Encoding")
	out.Header.Del("Connection") // or else the server closes a connection that the transport keeps for the next request
	out.Header.Set("Accept-Encoding", "identity")
	response, err := p.transport.RoundTrip(out)
	if err != nil {
		return searchReply{}, err
	}
	defer response.Body.Close()
	reply := searchReply{status: response.StatusCode, header: response.Header}
	reply.body, err = io.ReadAll(response.Body)
	return reply, err
}

func uncompressedBody(r *http.Request) ([]byte, error) {
	if r.Header.Get("Content-Encoding") != "gzip" {
		return io.ReadAll(r.Body)
	}
	body, err := gzip.NewReader(r.Body)
	if err != nil {
		return nil, err
	}
	return io.ReadAll(body)
}

func writeFailure(w http.ResponseWriter, status int, reason string) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	if status != http.StatusRequestEntityTooLarge { // the real one has no body
		fmt.Fprintf(w, `{"error":{"type":"proxy_exception","reason":%q},"status":%d}`, reason, status)
	}
}
