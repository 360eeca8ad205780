package connect

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync"
	"time"

	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/elastic/elastic-transport-go/v8/elastictransport"
	"github.com/elastic/go-elasticsearch/v8/esapi"

	"github.com/driftless-sync/driftless/internal/config"
)

const (
	dialTimeout = 5 * time.Second
	// idleConnections is per host, and above any number of requests in flight: net/http's 2 would redial all the time.
	idleConnections = 512
	// idleTimeout is below the 60 s after which common load balancers drop a connection.
	idleTimeout = 50 * time.Second
	// smallestCompressed is the size under which a body fits one packet anyway.
	smallestCompressed = 1024
)

// searchClient is the bare transport, which also serves OpenSearch: it has no product check and no compatibility
// headers.
type searchClient struct {
	addressPool
	connections *http.Transport
}

// Search is the Opener of Elasticsearch and OpenSearch.
func Search(sink *config.SearchSink, certs *tls.Config) (esapi.Transport, func(context.Context) error, error) {
	connections := &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		DialContext:         (&net.Dialer{Timeout: dialTimeout}).DialContext,
		TLSClientConfig:     certs,
		TLSHandshakeTimeout: 2 * dialTimeout,
		MaxIdleConnsPerHost: idleConnections,
		IdleConnTimeout:     idleTimeout,
		// The sink asks before it sends a body of an untried size, since servers hang up on one that is too large.
		ExpectContinueTimeout: time.Second,
	}
	var next http.RoundTripper = connections
	if sink.AWS != nil {
		next = &signer{region: sink.AWS.Region, next: next, v4: v4.NewSigner()}
	}
	c := &searchClient{connections: connections}
	for _, url := range sink.URLs {
		client, err := elastictransport.NewClient(
			elastictransport.WithURLs(url),
			elastictransport.WithTransport(compressor{next}),
			elastictransport.WithDisableRetry(),
			elastictransport.WithUserAgent(appName),
			elastictransport.WithBasicAuth(sink.Username, sink.Password),
			elastictransport.WithAPIKey(sink.APIKey),
		)
		if err != nil {
			return nil, nil, err
		}
		c.addresses = append(c.addresses, &address{Client: client})
	}
	return c, c.close, nil
}

func (c *searchClient) close(ctx context.Context) (err error) {
	defer c.connections.CloseIdleConnections()
	for _, a := range c.addresses {
		err = errors.Join(err, a.Close(ctx))
	}
	return err
}

// compressor uses gzip with remote hosts only: on loopback it costs more time than it saves.
type compressor struct {
	next http.RoundTripper
}

var gzipWriters = sync.Pool{New: func() any {
	writer, _ := gzip.NewWriterLevel(nil, gzip.BestSpeed)
	return writer
}}

func (c compressor) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	if isLoopback(req.URL.Hostname()) {
		req.Header.Set("Accept-Encoding", "identity")
		return c.next.RoundTrip(req)
	}
	small := req.ContentLength > 0 && req.ContentLength < smallestCompressed
	if req.Body == nil || req.Body == http.NoBody || small || req.Header.Get("Content-Encoding") != "" {
		return c.next.RoundTrip(req)
	}
	body, err := compress(req.Body)
	if err != nil {
		return nil, err
	}
	setBody(req, body)
	req.Header.Set("Content-Encoding", "gzip")
	return c.next.RoundTrip(req)
}

// compress closes body. The result is not pooled, since net/http may still read it after RoundTrip has returned.
func compress(body io.ReadCloser) ([]byte, error) {
	defer func() { _ = body.Close() }()
	var out bytes.Buffer
	writer, _ := gzipWriters.Get().(*gzip.Writer)
	defer gzipWriters.Put(writer)
	writer.Reset(&out)
	if _, err := io.Copy(writer, body); err != nil {
		return nil, err
	}
	err := writer.Close()
	return out.Bytes(), err
}

func setBody(req *http.Request, body []byte) {
	req.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
	req.Body, _ = req.GetBody()
	req.ContentLength = int64(len(body))
}

func isLoopback(host string) bool {
	address, err := netip.ParseAddr(host)
	return err == nil && address.IsLoopback() || strings.EqualFold(host, "localhost")
}
