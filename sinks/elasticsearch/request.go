package elasticsearch

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/elastic/go-elasticsearch/v8/esapi"
)

const (
	// requestTimeout only ends a connection that went silent. The server's own timeouts are shorter.
	requestTimeout = 3 * time.Minute
	maxReplyBytes  = 256 << 20
)

// object is a JSON object in a request.
type object = map[string]any

// jsonBody encodes a request. Its values are plain data, or JSON that was decoded before, so it cannot fail.
func jsonBody(v any) io.Reader {
	text, err := json.Marshal(v)
	if err != nil {
		panic(err)
	}
	return bytes.NewReader(text)
}

// call sends a request and decodes its reply into reply, unless that is nil. What completes "cannot ..." in an error.
func (s *Sink) call(ctx context.Context, what string, request esapi.Request, reply any) error {
	var body bytes.Buffer
	err := exchange(ctx, s.transport, request, &body, maxReplyBytes)
	if err == nil && reply != nil {
		err = json.Unmarshal(body.Bytes(), reply)
	}
	if err != nil {
		return fmt.Errorf("cannot %s: %w", what, err)
	}
	return nil
}

// change is call for a request that alters the cluster state. It succeeds only once every node knows of the change.
func (s *Sink) change(ctx context.Context, what string, request esapi.Request) error {
	var reply struct{ Acknowledged bool }
	if err := s.call(ctx, what, request, &reply); err != nil {
		return err
	}
	if !reply.Acknowledged {
		return fmt.Errorf("cannot %s: not every search node confirmed it in time", what)
	}
	return nil
}

// exchange sends a request and reads at most limit bytes of reply. A status other than 2xx is a *failure.
func exchange(ctx context.Context, via esapi.Transport, request esapi.Request, body *bytes.Buffer, limit int64) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	response, err := request.Do(ctx, via)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	n, err := body.ReadFrom(io.LimitReader(response.Body, limit+1))
	switch {
	case response.StatusCode >= http.StatusMultipleChoices:
		return parseFailure(response.StatusCode, body.Bytes())
	case n > limit:
		return fmt.Errorf("the search server's reply is longer than %d bytes", limit)
	}
	return err
}

// expectContinue sends a body only once the server has agreed to its size. A server that finds a body too large
// hangs up while it is still being sent, and the 413 would look like a network error.
type expectContinue struct{ esapi.Transport }

func (a expectContinue) Perform(request *http.Request) (*http.Response, error) {
	request.Header.Set("Expect", "100-continue")
	// To keep a connection open, net/http would send the body even after a refusal.
	request.Close = true
	return a.Transport.Perform(request)
}

// shardReport is the part of a reply that tells whether every shard took part.
type shardReport struct {
	Shards struct {
		Failed   int
		Failures []struct{ Reason failure }
	} `json:"_shards"`
}

func (r *shardReport) check(what string) error {
	switch {
	case len(r.Shards.Failures) > 0:
		return fmt.Errorf("cannot %s: a shard failed: %s", what, r.Shards.Failures[0].Reason.text())
	case r.Shards.Failed > 0:
		return fmt.Errorf("cannot %s: %d shards failed", what, r.Shards.Failed)
	}
	return nil
}

// refresh makes every acknowledged write to a generation searchable.
func (s *Sink) refresh(ctx context.Context, generation int64) error {
	pattern := s.names.physical("*", generation)
	var reply shardReport
	request := esapi.IndicesRefreshRequest{Index: []string{pattern}, ExpandWildcards: "open,hidden"}
	if err := s.call(ctx, "refresh "+pattern, request, &reply); err != nil {
		return err
	}
	return reply.check("refresh " + pattern)
}
