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
	"testing"
	"time"
)

// TCPProxy stands between clients and one server, and breaks their connections on demand. Faults last until Heal.
type TCPProxy struct {
	URL  string // the server's URL with the proxy's address; for MongoDB, a direct connection
	Addr string

	target      string
	reservation io.Closer
	workers     sync.WaitGroup

	mu        sync.Mutex
	listener  net.Listener // nil while refusing
	links     map[*link]struct{}
	delay     time.Duration
	blackHole bool
	trap      *replyTrap // the SwallowReply that no request has matched yet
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
	p, err := startTCPProxy(serverURL)
	Must(tb, err)
	tb.Cleanup(p.Close)
	return p
}

// startTCPProxy starts a proxy to the first host of a MongoDB, Redis or HTTP URL.
func startTCPProxy(serverURL string) (*TCPProxy, error) {
	u, err := url.Parse(otherHosts.ReplaceAllString(serverURL, "$1"))
	if err != nil || u.Port() == "" {
		return nil, errors.New("a proxy needs a server URL with a host and a port")
	}
	port, reservation, err := ReservePort()
	if err != nil {
		return nil, err
	}
	p := &TCPProxy{Addr: loopback(port), target: u.Host, reservation: reservation, links: map[*link]struct{}{}}
	u.Host = p.Addr
	if u.Scheme == "mongodb" { // or else the driver learns the server's own address and goes around the proxy
		query := u.Query()
		query.Del("replicaSet")
		query.Set("directConnection", "true")
		u.Path, u.RawQuery = "/"+strings.TrimPrefix(u.Path, "/"), query.Encode()
	}
	p.URL = u.String()
	if err := p.Heal(); err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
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
	if p.listener != nil {
		_ = p.listener.Close()
		p.listener = nil
	}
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
	if p.listener != nil {
		return nil
	}
	listener, err := net.Listen("tcp4", p.Addr)
	if err != nil {
		return fmt.Errorf("proxy: %w", err)
	}
	p.listener = listener
	p.workers.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			p.workers.Go(func() { p.serve(listener, client) })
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

// Close ends the proxy and its connections.
func (p *TCPProxy) Close() {
	p.Refuse()
	p.workers.Wait()
	_ = p.reservation.Close()
}

func (p *TCPProxy) serve(listener net.Listener, client net.Conn) {
	server, err := net.DialTimeout("tcp", p.target, 10*time.Second)
	if err != nil {
		_ = client.Close()
		return
	}
	l := &link{client: client, server: server}
	p.mu.Lock()
	p.links[l] = struct{}{}
	if p.listener != listener { // refused while it was dialling
		l.close()
	}
	p.mu.Unlock()

	p.workers.Go(func() { p.pump(l, server, client) })
	p.pump(l, client, server)
	p.mu.Lock()
	delete(p.links, l)
	p.mu.Unlock()
}

func (p *TCPProxy) pump(l *link, from, to net.Conn) {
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
	l.holed = l.holed || p.blackHole
	switch {
	case l.holed:
		return 0, true, nil
	case !request:
		return p.delay, false, l.trap
	case p.trap != nil:
		start := max(0, len(data)-fresh-max(0, len(p.trap.marker)-1)) // a match must include a fresh byte
		if bytes.Contains(data[start:], p.trap.marker) {
			l.trap, p.trap = p.trap, nil
		}
	}
	return p.delay, false, nil
}

func (l *link) close() {
	_ = l.client.Close()
	_ = l.server.Close()
}
