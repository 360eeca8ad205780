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
	"testing"
	"time"
)

// SearchProxy stands between clients and a search server, and spoils the requests that its hook picks.
type SearchProxy struct {
	URL string

	target    *url.URL
	server    *http.Server
	transport *http.Transport
	life      context.Context // ends at Close
	end       context.CancelFunc

	mu              sync.Mutex
	hook            func(SearchRequest) Fault
	bodyLimit       int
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
}

// ProxySearch starts a proxy to a search server for as long as the test lasts.
func ProxySearch(tb testing.TB, serverURL string) *SearchProxy {
	tb.Helper()
	return ProxySearchTLS(tb, serverURL, nil)
}

// ProxySearchTLS is ProxySearch with HTTPS towards the clients, for servers that have no TLS of their own.
func ProxySearchTLS(tb testing.TB, serverURL string, config *tls.Config) *SearchProxy {
	tb.Helper()
	p, err := startSearchProxy(serverURL, config)
	Must(tb, err)
	tb.Cleanup(p.Close)
	return p
}

// startSearchProxy starts a proxy to a search server. It serves HTTPS unless config is nil.
func startSearchProxy(serverURL string, config *tls.Config) (*SearchProxy, error) {
	target, err := url.Parse(serverURL)
	if err != nil {
		return nil, errors.New("a proxy needs a valid server URL")
	}
	listener, err := net.Listen("tcp4", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	own := url.URL{Scheme: "http", User: target.User, Host: listener.Addr().String()}
	if config != nil {
		own.Scheme, listener = "https", tls.NewListener(listener, config)
	}
	p := &SearchProxy{URL: own.String(), target: target, transport: &http.Transport{MaxIdleConnsPerHost: 16}}
	p.life, p.end = context.WithCancel(context.Background())
	p.server = &http.Server{Handler: http.HandlerFunc(p.serve), ErrorLog: log.New(io.Discard, "", 0)}
	go func() { _ = p.server.Serve(listener) }()
	return p, nil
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
	var reply searchReply
	if fault.RejectItem != nil && len(request.Items) > 0 {
		reply, err = rejectItems(request.Items, fault.RejectItem, func(rest []byte) (searchReply, error) {
			return p.forward(r, rest)
		})
	} else {
		reply, err = p.forward(r, body)
	}
	if fault.DropReply {
		panic(http.ErrAbortHandler)
	}
	if err != nil {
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

func (p *SearchProxy) forward(r *http.Request, body []byte) (searchReply, error) {
	address := strings.TrimSuffix(p.target.String(), "/") + r.URL.RequestURI()
	out, err := http.NewRequestWithContext(p.life, r.Method, address, bytes.NewReader(body))
	if err != nil {
		return searchReply{}, err
	}
	out.Header = r.Header.Clone()
	out.Header.Del("Content-Encoding")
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
