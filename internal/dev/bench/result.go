package bench

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
)

// metric names a figure, in the saved results and at the head of a column.
type metric string

const (
	seconds        metric = "seconds"
	rate           metric = "documents/s"
	cpuPerDocument metric = "CPU µs/document"
	peakMemory     metric = "peak MB"
	ledgerBytes    metric = "ledger bytes/key"
	queries        metric = "queries/1,000 updates"
	medianDelay    metric = "median ms"
	p99Delay       metric = "p99 ms"
	roundTrips     metric = "round trips"
	writeRate      metric = "writes/s"
	scanSeconds    metric = "scan seconds"
	restartSeconds metric = "restart seconds"
	streamsPerSink metric = "streams/sink"
	coreShare      metric = "% of a core"
	indexWrites    metric = "writes"
	modelCalls     metric = "model calls"
	mongoTraffic   metric = "MongoDB traffic MB"

	leastDocumentShare metric = "least % of documents"
	mostDocumentShare  metric = "most % of documents"
	documentSkew       metric = "document skew %"
	leastCPUShare      metric = "least % of CPU"
	mostCPUShare       metric = "most % of CPU"
	cpuSkew            metric = "CPU skew %"

	subjectCPU metric = "subject CPU s"
	mongoCPU   metric = "MongoDB CPU s"
	searchCPU  metric = "search CPU s"
	redisCPU   metric = "Redis CPU s"
)

// sample is what one run measured.
type sample map[metric]float64

// addShares records how evenly processes shared something.
func (s sample) addShares(amounts []float64, least, most, skew metric) {
	var sum float64
	for _, amount := range amounts {
		sum += amount
	}
	s[least], s[most] = 100*slices.Min(amounts)/sum, 100*slices.Max(amounts)/sum
	count := float64(len(amounts))
	s[skew] = max(100-s[least]*count, s[most]*count-100)
}

// result is a measured row, with all that the report needs of it.
type result struct {
	Row      string    `json:"row"`
	Title    string    `json:"title"`
	Method   string    `json:"method"`
	Setting  string    `json:"setting"`
	Columns  []metric  `json:"columns"`
	Charted  []metric  `json:"charted,omitempty"`
	Subjects []*series `json:"subjects"`
	Targets  []target  `json:"targets"`
	Failures []string  `json:"failures,omitempty"`
	// Stolen is the share of the cores that a virtual machine's host gave to others meanwhile.
	Stolen float64 `json:"stolen,omitempty"`
}

// series is the complete runs of one subject.
type series struct {
	Name string   `json:"name"`
	Runs []sample `json:"runs"`
}

func (r *result) describe(method string, columns ...metric) { r.Method, r.Columns = method, columns }

func (r *result) want(targets ...target) { r.Targets = append(r.Targets, targets...) }

func (r *result) find(name string) *series {
	for _, s := range r.Subjects {
		if s.Name == name {
			return s
		}
	}
	return nil
}

// series returns that of a subject, and adds it if it is new.
func (r *result) series(name string) *series {
	if r.find(name) == nil {
		r.Subjects = append(r.Subjects, &series{Name: name})
	}
	return r.find(name)
}

func (s *series) values(m metric) (values []float64) {
	for _, run := range s.Runs {
		if v, measured := run[m]; measured {
			values = append(values, v)
		}
	}
	return values
}

// quantile interpolates between the two nearest values. It is NaN if there are none.
func quantile(values []float64, q float64) float64 {
	if len(values) == 0 {
		return math.NaN()
	}
	sorted := slices.Sorted(slices.Values(values))
	rank, part := math.Modf(q * float64(len(sorted)-1))
	below, above := sorted[int(rank)], sorted[min(int(rank)+1, len(sorted)-1)]
	return below + part*(above-below)
}

// target bounds a subject's median, or its ratio to another's. One without a bound is only reported.
type target struct {
	Subject string  `json:"subject"`
	Metric  metric  `json:"metric"`
	Versus  string  `json:"versus,omitempty"`
	AtLeast float64 `json:"at_least,omitempty"`
	AtMost  float64 `json:"at_most,omitempty"`
}

func value(subject string, m metric) target { return target{Subject: subject, Metric: m} }

func ratio(subject string, m metric, versus string) target {
	return target{Subject: subject, Metric: m, Versus: versus}
}

func (t target) atLeast(bound float64) target { t.AtLeast = bound; return t }
func (t target) atMost(bound float64) target  { t.AtMost = bound; return t }

const (
	met        = "met"
	missed     = "**MISSED**"
	unmeasured = "not measured"
)

// judge returns the figure that a target is about, and the verdict.
func (r *result) judge(t target) (float64, string) {
	median := func(name string) float64 {
		if s := r.find(name); s != nil {
			return quantile(s.values(t.Metric), 0.5)
		}
		return math.NaN()
	}
	got := median(t.Subject)
	if t.Versus != "" {
		got /= median(t.Versus)
	}
	switch {
	case math.IsNaN(got) || math.IsInf(got, 0):
		return math.NaN(), unmeasured
	case t.AtLeast == 0 && t.AtMost == 0:
		return got, ""
	case got < t.AtLeast || t.AtMost != 0 && got > t.AtMost:
		return got, missed
	}
	return got, met
}

func (r *result) save(dir string) error {
	text, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, r.Row+".json"), append(text, '\n'), 0o644)
}

// loadResults returns the rows that a folder holds.
func loadResults(dir string) (results []*result, err error) {
	for _, r := range rows {
		path := filepath.Join(dir, r.name+".json")
		text, err := os.ReadFile(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		saved := new(result)
		if err == nil {
			err = json.Unmarshal(text, saved)
		}
		if err != nil {
			return nil, fmt.Errorf("read %s: %w", path, err)
		}
		results = append(results, saved)
	}
	if len(results) == 0 {
		return nil, fmt.Errorf("%s holds no results: run the benchmark first", dir)
	}
	return results, nil
}
