package testenv

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

// TCPProxy stands between clients and a server, and breaks their connections on demand. Faults last until Heal.
type TCPProxy struct {
	URL  string // the server's URL with the proxy's address; for MongoDB, a direct connection
	Addr string

	routes  []*route
	workers sync.WaitGroup

	mu        sync.Mutex
	links     map[*link]struct{}
	delay     time.Duration
	blackHole bool
	trap      *replyTrap // the SwallowReply that no request has matched yet
	carried   int
	counts    map[string]*atomic.Int64 // by marker
}

// route leads from an address of the proxy to one node.
type route struct {
	addr, target string
	reservation  io.Closer
	listener     net.Listener      // nil while refusing; guarded by the proxy's mutex
	rename       *strings.Replacer // if set, is applied to the node's replies, and must keep their length
}

// link is one client's connection. Its flags are guarded by the proxy's mutex.
type link struct {
	client, server net.Conn
	holed          bool       // it has lost bytes, so it can never carry any again
	trap           *replyTrap // its next reply is to be swallowed
}

type replyTrap struct {
	marker []byte
	sprung chan struct{}
}

// ProxyTCP starts a proxy, for as long as the test lasts, to the first host of a MongoDB, Redis or HTTP URL.
func ProxyTCP(tb testing.TB, serverURL string) *TCPProxy {
	tb.Helper()
	u, err := url.Parse(otherHosts.ReplaceAllString(serverURL, "$1"))
	if err != nil || u.Port() == "" {
		tb.Fatal("a proxy needs a server URL with a host and a port")
	}
	p := newTCPProxy(tb, u.Host)
	u.Host = p.Addr
	if u.Scheme == "mongodb" { // or else the driver learns the server's own address and goes around the proxy
		query := u.Query()
		query.Del("replicaSet")
		query.Set("directConnection", "true")
		u.Path, u.RawQuery = "/"+strings.TrimPrefix(u.Path, "/"), query.Encode()
	}
	p.URL = u.String()
	Must(tb, p.Heal())
	return p
}

// ProxyMembers starts a proxy to every member of a replica set without TLS. It puts its own addresses in the members'
// replies, so that a driver follows elections and yet stays behind it.
func (m *MongoServer) ProxyMembers(tb testing.TB) *TCPProxy {
	tb.Helper()
	p := newTCPProxy(tb, addrs(m.Nodes)...)
	var pairs []string
	for _, r := range p.routes {
		pairs = append(pairs, r.target, r.addr)
	}
	rename := strings.NewReplacer(pairs...)
	for _, r := range p.routes {
		r.rename = rename
	}
	p.URL = rename.Replace(m.URI)
	Must(tb, p.Heal())
	return p
}

// ProxySentinel is ProxyMembers for a Redis with the option Sentinel.
func (r *RedisServer) ProxySentinel(tb testing.TB) *TCPProxy {
	tb.Helper()
	p := newTCPProxy(tb, r.sentinel().Addr, r.Nodes[0].Addr, r.Nodes[1].Addr)
	var pairs []string
	for _, to := range p.routes { // a sentinel sends ports apart from their hosts
		pairs = append(pairs, strings.TrimPrefix(to.target, "127.0.0.1:"), strings.TrimPrefix(to.addr, "127.0.0.1:"))
	}
	p.routes[0].rename = strings.NewReplacer(pairs...)
	p.URL = strings.Replace(r.URL, r.sentinel().Addr, p.Addr, 1)
	Must(tb, p.Heal())
	return p
}

// newTCPProxy returns a proxy that refuses connections until Heal. Addr leads to the first target.
func newTCPProxy(tb testing.TB, targets ...string) *TCPProxy {
	tb.Helper()
	p := &TCPProxy{links: map[*link]struct{}{}, counts: map[string]*atomic.Int64{}}
	tb.Cleanup(p.Close)
	for _, target := range targets {
		port, reservation, err := ReservePort()
		Must(tb, err)
		p.routes = append(p.routes, &route{addr: loopback(port), target: target, reservation: reservation})
	}
	p.Addr = p.routes[0].addr
	return p
}

var otherHosts = regexp.MustCompile(`^(\w+://(?:[^/@]*@)?[^,/?]*)[^/?]*`)

// Cut breaks the open connections. New ones work.
func (p *TCPProxy) Cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for l := range p.links {
		l.close()
	}
}

// Refuse breaks the open connections and refuses new ones, like a server that is down.
func (p *TCPProxy) Refuse() {
	p.mu.Lock()
	for _, r := range p.routes {
		if r.listener != nil {
			_ = r.listener.Close()
			r.listener = nil
		}
	}
	p.mu.Unlock()
	p.Cut()
}

// Redirect breaks the open connections, and leads new ones to another server, as a changed DNS name does.
func (p *TCPProxy) Redirect(addr string) {
	p.mu.Lock()
	p.routes[0].target = addr
	p.mu.Unlock()
	p.Cut()
}

// Slow delays each piece of data, of up to 32 kB, in both directions.
func (p *TCPProxy) Slow(delay time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.delay = delay
}

// BlackHole keeps connections open and accepts new ones, but delivers nothing.
func (p *TCPProxy) BlackHole() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.blackHole = true
}

// SwallowReply lets the next request that contains marker reach the server, and breaks its connection when the reply
// begins. The channel is closed once that has happened. An empty marker matches any request, a heartbeat too.
func (p *TCPProxy) SwallowReply(marker string) <-chan struct{} {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.trap = &replyTrap{marker: []byte(marker), sprung: make(chan struct{})}
	return p.trap.sprung
}

// Heal ends every fault. Connections that lost data to a black hole are broken.
func (p *TCPProxy) Heal() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.delay, p.blackHole, p.trap = 0, false, nil
	for l := range p.links {
		if l.holed {
			l.close()
		}
	}
	var err error
	for _, r := range p.routes {
		if r.listener == nil {
			err = errors.Join(err, p.listen(r))
		}
	}
	return err
}

func (p *TCPProxy) listen(r *route) error {
	listener, err := net.Listen("tcp4", r.addr)
	// A child that is being started holds the last listener until it runs its program.
	for began := time.Now(); errors.Is(err, syscall.EADDRINUSE) && time.Since(began) < 5*time.Second; {
		time.Sleep(time.Millisecond)
		listener, err = net.Listen("tcp4", r.addr)
	}
	if err != nil {
		return fmt.Errorf("proxy: %w", err)
	}
	r.listener = listener
	p.workers.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			p.workers.Go(func() { p.serve(r, listener, client) })
		}
	})
	return nil
}

// Connections returns how many connections are open, which tells whether a cut has anything to break.
func (p *TCPProxy) Connections() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.links)
}

// Carried returns how many bytes have come through, in both directions.
func (p *TCPProxy) Carried() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.carried
}

// Count counts, from now on, how often requests contain a marker.
func (p *TCPProxy) Count(marker string) *atomic.Int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.counts[marker] = new(atomic.Int64)
	return p.counts[marker]
}

// Close ends the proxy and its connections.
func (p *TCPProxy) Close() {
	p.Refuse()
	p.workers.Wait()
	for _, r := range p.routes {
		_ = r.reservation.Close()
	}
}

func (p *TCPProxy) serve(r *route, listener net.Listener, client net.Conn) {
	p.mu.Lock()
	target := r.target
	p.mu.Unlock()
	server, err := net.DialTimeout("tcp", target, 10*time.Second)
	if err != nil {
		_ = client.Close()
		return
	}
	l := &link{client: client, server: server}
	p.mu.Lock()
	p.links[l] = struct{}{}
	if r.listener != listener || r.target != target { // refused or redirected while it was dialling
		l.close()
	}
	p.mu.Unlock()

	p.workers.Go(func() { p.pump(l, server, client, r.rename) })
	p.pump(l, client, server, nil)
	p.mu.Lock()
	delete(p.links, l)
	p.mu.Unlock()
}

func (p *TCPProxy) pump(l *link, from, to net.Conn, rename *strings.Replacer) {
	defer l.close()
	const overlap, piece = 256, 32 << 10 // the overlap finds a marker that straddles two reads
	buffer := make([]byte, overlap+piece)
	for kept := 0; ; {
		n, err := from.Read(buffer[kept : kept+piece])
		if err != nil {
			return
		}
		delay, drop, trap := p.judge(l, from == l.client, buffer[:kept+n], n)
		if trap != nil {
			close(trap.sprung)
			return
		}
		if rename != nil { // a reply that names nodes is short, and so comes in one piece
			copy(buffer[kept:], rename.Replace(string(buffer[kept:kept+n])))
		}
		if !drop {
			time.Sleep(delay)
			if _, err := to.Write(buffer[kept : kept+n]); err != nil {
				return
			}
		}
		kept = copy(buffer, buffer[max(0, kept+n-overlap):kept+n])
	}
}

// judge decides the fate of the last fresh bytes of data. It returns a trap if they are a reply to be swallowed.
func (p *TCPProxy) judge(l *link, request bool, data []byte, fresh int) (time.Duration, bool, *replyTrap) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if l.holed = l.holed || p.blackHole; l.holed {
		return 0, true, nil
	}
	if p.carried += fresh; !request {
		return p.delay, false, l.trap
	}
	matches := func(marker []byte) int { // a match must include a fresh byte
		return bytes.Count(data[max(0, len(data)-fresh-max(0, len(marker)-1)):], marker)
	}
	for marker, count := range p.counts {
		count.Add(int64(matches([]byte(marker))))
	}
	if p.trap != nil && matches(p.trap.marker) > 0 {
		l.trap, p.trap = p.trap, nil
	}
	return p.delay, false, nil
}

func (l *link) close() {
	_ = l.client.Close()
	_ = l.server.Close()
}
