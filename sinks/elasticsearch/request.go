package elasticsearch

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/elastic/go-elasticsearch/v8/esapi"

	"github.com/driftless-sync/driftless/internal/retry"
)

const (
	// requestTimeout only ends a connection that went silent. The server's own timeouts are shorter.
	requestTimeout = 3 * time.Minute
	maxReplyBytes  = 256 << 20

	maxTries       = 6
	maxRepeatPause = 400 * time.Millisecond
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
// It repeats a request that got no definite answer, so a copy of the request that lands late must be harmless.
func (s *Sink) call(ctx context.Context, what string, request esapi.Request, reply any) error {
	_, err := s.callAndCount(ctx, what, request, reply)
	return err
}

// callAndCount is call, and also says how many copies of the request may still be on their way.
func (s *Sink) callAndCount(ctx context.Context, what string, request esapi.Request, reply any) (int, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	pace := retry.NewBackoff(maxRepeatPause)
	for try, unanswered := 1, 0; ; try++ {
		// A node may be frozen, or the request slow: the first try is given up early, and each later one lasts longer.
		err := s.callOnce(ctx, firstTimeout(request)*time.Duration(try*try), request, reply)
		if err == nil {
			return unanswered, nil
		}
		if kindOf(err) == kindUnknown {
			unanswered++
		}
		if try >= triesFor(request, err) || pace.Wait(ctx) != nil {
			return unanswered, fmt.Errorf("cannot %s: %w", what, err)
		}
	}
}

// firstTimeout is short for the reads that a server answers at once, so that Check gets past a frozen node in time.
func firstTimeout(request esapi.Request) time.Duration {
	switch request.(type) {
	case esapi.GetRequest, esapi.IndicesGetSettingsRequest, esapi.IndicesGetAliasRequest, esapi.IndicesStatsRequest:
		return 2 * time.Second
	}
	return 15 * time.Second
}

func namesOnlyWildcards(request esapi.Request) bool {
	var names []string
	switch r := request.(type) {
	case esapi.IndicesStatsRequest:
		names = r.Index
	case esapi.IndicesGetRequest:
		names = r.Index
	case esapi.IndicesGetSettingsRequest:
		names = r.Index
	case esapi.IndicesGetAliasRequest:
		names = r.Index
	case esapi.IndicesRefreshRequest:
		names = r.Index
	case esapi.CountRequest:
		names = r.Index
	}
	return len(names) > 0 && !slices.ContainsFunc(names, func(name string) bool { return !strings.Contains(name, "*") })
}

// triesFor is how often a request that fails in this way is sent.
func triesFor(request esapi.Request, err error) int {
	switch k := kindOf(err); {
	case isStarting(err): // as is a control index that another partition has just created
		return 3 * maxTries
	case k == kindBusy, k == kindUnknown && !isAbsent(err):
		return maxTries
	case k == kindGone && namesOnlyWildcards(request):
		return maxTries // with security on, a wildcard is expanded first, and a match may be removed meanwhile
	}
	return 1
}

func (s *Sink) callOnce(ctx context.Context, timeout time.Duration, request esapi.Request, reply any) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var body bytes.Buffer
	if err := exchange(ctx, keepBody{s.transport}, request, &body, maxReplyBytes); err != nil || reply == nil {
		return err
	}
	if hits, ok := reply.(*hitsReply); ok {
		return hits.parse(body.Bytes())
	}
	return json.Unmarshal(body.Bytes(), reply)
}

// keepBody sends a copy of the body, so that the request can be sent again.
type keepBody struct{ esapi.Transport }

func (k keepBody) Perform(request *http.Request) (*http.Response, error) {
	if request.GetBody != nil {
		request.Body, _ = request.GetBody() // a copy of bytes cannot fail
	}
	return k.Transport.Perform(request)
}

// change is callAndCount for a request that alters the cluster state. It succeeds once every node knows of the change.
func (s *Sink) change(ctx context.Context, what string, request esapi.Request) (unanswered int, err error) {
	var reply struct{ Acknowledged bool }
	if unanswered, err = s.callAndCount(ctx, what, request, &reply); err == nil && !reply.Acknowledged {
		err = busyf("cannot %s: not every search node confirmed it in time", what)
	}
	return unanswered, err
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
	length, _ := strconv.ParseUint(response.Header.Get("Content-Length"), 10, 31) // without one it grows in steps
	body.Grow(int(min(int64(length), limit)) + bytes.MinRead)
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
		return busyf("cannot %s: a shard failed: %s", what, r.Shards.Failures[0].Reason.text())
	case r.Shards.Failed > 0:
		return busyf("cannot %s: %d shards failed", what, r.Shards.Failed)
	}
	return nil
}
