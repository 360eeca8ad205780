package testenv

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
)

// FakeModel speaks OpenAI's embeddings API on loopback, and counts what it is asked. It lists its vectors backwards,
// which the API allows.
type FakeModel struct {
	*httptest.Server
	// Calls counts requests, and Peak is the most that were under way at once.
	Calls, Peak atomic.Int64

	// Delay is how long an answer takes. Set it before the first call.
	Delay time.Duration

	dimensions int
	running    atomic.Int64
	mu         sync.Mutex
	embedded   map[string]int
	intercept  func(w http.ResponseWriter, r *http.Request, texts []string) (answered bool)
}

// StartFakeModel starts one, which the caller closes.
func StartFakeModel(dimensions int) *FakeModel {
	m := &FakeModel{dimensions: dimensions, embedded: map[string]int{}}
	m.Server = httptest.NewServer(http.HandlerFunc(m.serve))
	return m
}

// FakeVector is a FakeModel's vector. Its numbers are exact in 32 bits, and none is whole.
func FakeVector(model, text string, dimensions int) []float64 {
	random := rand.New(rand.NewChaCha8(sha256.Sum256([]byte(model + "\x00" + text))))
	vector := make([]float64, dimensions)
	for i := range vector {
		vector[i] = float64(2*random.IntN(128)-127) / 128
	}
	return vector
}

// Intercept has a function see each request first. With nil there is none.
func (m *FakeModel) Intercept(intercept func(w http.ResponseWriter, r *http.Request, texts []string) (answered bool)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.intercept = intercept
}

// Fail answers every request with a status.
func (m *FakeModel) Fail(status int, body string) {
	m.Intercept(func(w http.ResponseWriter, _ *http.Request, _ []string) bool {
		http.Error(w, body, status)
		return true
	})
}

// Embedded returns how often each text was given a vector.
func (m *FakeModel) Embedded() map[string]int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return maps.Clone(m.embedded)
}

func (m *FakeModel) serve(w http.ResponseWriter, r *http.Request) {
	var request struct {
		Model string
		Input []string
	}
	err := json.NewDecoder(r.Body).Decode(&request)
	if err != nil || r.URL.Path != "/v1/embeddings" || slices.Contains(request.Input, "") {
		http.Error(w, `{"error": {"message": "not a request for embeddings"}}`, http.StatusBadRequest)
		return
	}
	m.Calls.Add(1)
	due := time.Now().Add(m.Delay)
	defer m.running.Add(-1)
	m.mu.Lock()
	m.Peak.Store(max(m.Peak.Load(), m.running.Add(1)))
	intercept := m.intercept
	m.mu.Unlock()
	if intercept != nil && intercept(w, r, request.Input) {
		return
	}
	answer := fmt.Appendf(nil, `{"usage":{"total_tokens":%d},"data":[`, 2*len(request.Input))
	for i, text := range slices.Backward(request.Input) {
		m.mu.Lock()
		m.embedded[text]++
		m.mu.Unlock()
		answer = fmt.Appendf(answer, `{"index":%d,"embedding":[`, i)
		for _, number := range FakeVector(request.Model, text, m.dimensions) {
			answer = append(strconv.AppendFloat(answer, number, 'f', 7, 64), ',')
		}
		answer = append(answer[:len(answer)-1], "]},"...)
	}
	time.Sleep(time.Until(due))
	_, _ = w.Write(append(answer[:len(answer)-1], "]}"...))
}
