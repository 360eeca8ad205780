package embed

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/tidwall/gjson"

	"github.com/driftless-sync/driftless/mapping"
)

const (
	callTimeout = 2 * time.Minute
	// maxAnswerBytes holds the largest batch of the longest vectors.
	maxAnswerBytes = 256 << 20
)

// Server says how to reach a model through OpenAI's embeddings API.
type Server struct {
	Model       mapping.Model
	URL, APIKey string
	TLS         *tls.Config
	// Batch is the number of texts in a call, and Parallelism that of calls at once.
	Batch, Parallelism int
}

// Counts says what one model has been used for in this process. Calls leaves out the failed ones.
type Counts struct{ Calls, FailedCalls, Texts, Tokens, CacheHits atomic.Int64 }

type client struct {
	Server
	Counts
	http *http.Client
}

func newClient(server Server) *client {
	return &client{Server: server, http: &http.Client{Timeout: callTimeout, Transport: &http.Transport{
		Proxy: http.ProxyFromEnvironment, TLSClientConfig: server.TLS, TLSHandshakeTimeout: 10 * time.Second,
		DialContext: (&net.Dialer{Timeout: 5 * time.Second}).DialContext, IdleConnTimeout: 4 * time.Second,
		MaxIdleConnsPerHost: server.Parallelism,
	}}}
}

// statusError is an answer other than 200.
type statusError struct {
	status     int
	message    string
	retryAfter time.Duration
}

func (e statusError) Error() string {
	return strings.TrimSuffix(fmt.Sprintf("it answered %d %s: %s", e.status, http.StatusText(e.status), e.message), ": ")
}

// tooLong is how llama.cpp and Ollama word it, both with the status 500.
var tooLong = regexp.MustCompile(`(?i)too (large|long)|context (length|size)`)

// blamesInput reports whether one of a call's texts may be the cause of its failure.
func blamesInput(err error) bool {
	e, _ := errors.AsType[statusError](err)
	return e.status == http.StatusBadRequest || e.status == http.StatusRequestEntityTooLarge ||
		e.status == http.StatusUnprocessableEntity ||
		e.status == http.StatusInternalServerError && tooLong.MatchString(e.message)
}

// call sends one request, and returns a vector for each input, all of one length, which accept has taken.
func (c *client) call(ctx context.Context, inputs []string, accept func(length int) error) ([][]float32, error) {
	var vectors [][]float32
	answer, err := c.post(ctx, inputs)
	if err == nil {
		c.Tokens.Add(max(0, gjson.GetBytes(answer, "usage.total_tokens").Int()))
		vectors, err = c.readVectors(answer, len(inputs))
	}
	if err == nil {
		err = accept(len(vectors[0]))
	}
	if err != nil {
		c.FailedCalls.Add(1)
		return nil, err
	}
	c.Calls.Add(1)
	c.Texts.Add(int64(len(vectors)))
	return vectors, nil
}

func (c *client) post(ctx context.Context, inputs []string) ([]byte, error) {
	body, err := json.Marshal(struct {
		Model      string   `json:"model"`
		Input      []string `json:"input"`
		Dimensions int      `json:"dimensions,omitempty"`
	}{c.Model.Name, inputs, c.Model.Dimensions})
	if err != nil {
		return nil, err
	}
	address, err := url.JoinPath(c.URL, "embeddings")
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, address, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	if request.Header.Set("Content-Type", "application/json"); c.APIKey != "" {
		request.Header.Set("Authorization", "Bearer "+c.APIKey)
	}
	response, err := c.http.Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	answer, err := io.ReadAll(io.LimitReader(response.Body, maxAnswerBytes))
	if response.StatusCode == http.StatusOK {
		return answer, err
	}
	failure := statusError{status: response.StatusCode, retryAfter: retryAfter(response.Header.Get("Retry-After"))}
	if failure.status == http.StatusUnauthorized { // its message may repeat a part of the key
		failure.message = "see to its api_key"
	} else if gjson.ValidBytes(answer) {
		found := gjson.GetManyBytes(answer, "error.message", "error", "message", "detail")
		failure.message = fmt.Sprintf("%.300s", cmp.Or(found[0].Str, found[1].Str, found[2].Str, found[3].Str))
	}
	return nil, failure
}

func retryAfter(header string) time.Duration {
	const longest = time.Hour
	if seconds, err := strconv.ParseFloat(header, 64); err == nil && seconds >= 0 {
		return time.Duration(min(seconds, longest.Seconds()) * float64(time.Second))
	}
	at, _ := http.ParseTime(header) // without one, that time has long passed
	return min(max(time.Until(at), 0), longest)
}

func (c *client) readVectors(answer []byte, count int) ([][]float32, error) {
	items := gjson.GetBytes(answer, "data").Array()
	if !gjson.ValidBytes(answer) || len(items) != count {
		return nil, fmt.Errorf("it answered %d texts with %d vectors: is its url that of an OpenAI API", count, len(items))
	}
	vectors, length := make([][]float32, count), c.Model.Dimensions
	for _, item := range items {
		at := item.Get("index").Int()
		if at < 0 || at >= int64(count) || vectors[at] != nil {
			return nil, errors.New("its answer does not say which vector belongs to which text")
		}
		for _, number := range item.Get("embedding").ForEach {
			f := float32(number.Num)
			if number.Type != gjson.Number || math.IsInf(float64(f), 0) || f != f {
				return nil, errors.New("it answered with a vector that is not a list of numbers")
			}
			vectors[at] = append(vectors[at], f)
		}
		if length = cmp.Or(length, len(vectors[at]), 1); len(vectors[at]) != length {
			return nil, fmt.Errorf("it answered with a vector of %d numbers, not %d: if the server ignores dimensions, "+
				"remove that", len(vectors[at]), length)
		}
	}
	return vectors, nil
}
