package operating

import (
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/driftless-sync/driftless/internal/dev/e2e/harness"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

const (
	listening = `
http: {listen: "${LISTEN}"}`
	inRedis = `
mappings:
  - name: items
    collection: %name%.items
    redis: {key: "%name%:items:{{_id}}"}`
	inBoth = inRedis + `
    elasticsearch: {index: "%name%-items"}`

	redis, search = `sink="redis"`, `sink="elasticsearch"`
)

// service is a running process with a port of its own.
type service struct {
	*harness.Process
	t       *testing.T
	w       *harness.World
	address string
}

func start(t *testing.T, w *harness.World, args ...string) *service {
	t.Helper()
	s := &service{t: t, w: w, address: testenv.FreeAddr(t)}
	w.Env = append(w.Env, "LISTEN="+s.address)
	s.Process = w.Start(append([]string{"run"}, args...)...)
	s.AwaitLog("serving status and metrics")
	return s
}

func (s *service) request(method, path string) (code int, header http.Header, body string) {
	s.t.Helper()
	request, err := http.NewRequestWithContext(s.t.Context(), method, "http://"+s.address+path, nil)
	testenv.Must(s.t, err)
	reply, err := (&http.Client{Timeout: time.Minute}).Do(request)
	testenv.Must(s.t, err)
	defer reply.Body.Close()
	data, err := io.ReadAll(reply.Body)
	testenv.Must(s.t, err)
	return reply.StatusCode, reply.Header, string(data)
}

// answers checks the code of a reply, and that its body matches a pattern.
func (s *service) answers(path string, code int, pattern string) error {
	got, _, body := s.request(http.MethodGet, path)
	if got != code || !regexp.MustCompile(pattern).MatchString(body) {
		return fmt.Errorf("%s answers %d %q, want %d %q", path, got, body, code, pattern)
	}
	return nil
}

func (s *service) awaitReadyz(code int, pattern string) {
	s.t.Helper()
	s.w.Eventually(func() error { return s.answers("/readyz", code, pattern) })
}

// awaitMetric waits until the first series with the name and labels has an acceptable value.
func (s *service) awaitMetric(accept func(float64) bool, name string, labels ...string) {
	s.t.Helper()
	s.w.Eventually(func() error {
		code, _, body := s.request(http.MethodGet, "/metrics")
	lines:
		for line := range strings.SplitSeq(body, "\n") {
			for _, part := range append(labels, "driftless_"+name+"{") {
				if !strings.Contains(line, part) {
					continue lines
				}
			}
			value, err := strconv.ParseFloat(line[strings.LastIndex(line, " ")+1:], 64)
			if err == nil && !accept(value) {
				err = fmt.Errorf("still %s", line)
			}
			return err
		}
		return fmt.Errorf("/metrics answers %d without %s %v", code, name, labels)
	})
}

func is(want float64) func(float64) bool     { return func(v float64) bool { return v == want } }
func above(limit float64) func(float64) bool { return func(v float64) bool { return v > limit } }
func below(limit float64) func(float64) bool { return func(v float64) bool { return v < limit } }

func fill(w *harness.World, count int) {
	var documents []any
	for i := range count {
		documents = append(documents, fmt.Sprintf(`{"_id": %d}`, i))
	}
	w.Insert("items", documents...)
}

func wantMatches(t *testing.T, text string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile("(?m)" + pattern).MatchString(text) {
			t.Errorf("nothing matches %q in:\n%s", pattern, text)
		}
	}
}
