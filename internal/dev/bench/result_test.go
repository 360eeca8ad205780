package bench

import (
	"encoding/xml"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func exampleResult() *result {
	r := &result{Row: rows[0].name, Title: "A & B", Setting: "2 cores", Charted: []metric{rate}, Stolen: 0.25}
	r.describe("Method.", rate)
	r.series("ours").Runs = []sample{{rate: 9000}, {rate: 1000}, {rate: 3000}}
	r.series("<theirs>").Runs = []sample{{rate: 1000}, {rate: 3000}}
	r.series("failed")
	return r
}

func TestTargetsAreJudgedOnMedians(t *testing.T) {
	for wanted, verdict := range map[target]string{
		ratio("ours", rate, "<theirs>").atLeast(1.5): met,
		ratio("ours", rate, "<theirs>").atLeast(1.6): missed,
		ratio("ours", rate, "<theirs>"):              "",
		value("ours", rate).atMost(3000):             met,
		value("ours", rate).atMost(2999):             missed,
		value("ours", peakMemory).atMost(1):          unmeasured,
		ratio("ours", rate, "failed").atMost(1):      unmeasured,
		ratio("ours", rate, "absent").atLeast(1):     unmeasured,
	} {
		if got, judged := exampleResult().judge(wanted); judged != verdict {
			t.Errorf("%+v: got %v, %q; want %q", wanted, got, judged, verdict)
		}
	}
}

func TestSkewIsTheFurthestShareFromEven(t *testing.T) {
	s := sample{}
	s.addShares([]float64{10, 30, 30, 30}, leastCPUShare, mostCPUShare, cpuSkew)
	if s[leastCPUShare] != 10 || s[mostCPUShare] != 30 || s[cpuSkew] != 60 {
		t.Errorf("got %v", s)
	}
}

func TestReportIsMadeFromSavedResults(t *testing.T) {
	dir, r := t.TempDir(), exampleResult()
	if Report(dir, io.Discard) == nil {
		t.Error("an empty folder gave a report")
	}
	r.want(ratio("ours", rate, "<theirs>").atLeast(2))
	if err := r.save(dir); err != nil {
		t.Fatal(err)
	}
	if err := Report(dir, io.Discard); err != nil {
		t.Fatal(err)
	}
	page, _ := os.ReadFile(filepath.Join(dir, reportFile))
	for _, part := range []string{"2 cores", "3,000 (1,000–9,000)", "1.5x", "at least 2x", missed, "took 25%"} {
		if !strings.Contains(string(page), part) {
			t.Errorf("no %q in:\n%s", part, page)
		}
	}
	var svg struct {
		Rects []struct {
			Width float64 `xml:"width,attr"`
		} `xml:"rect"`
	}
	text, _ := os.ReadFile(filepath.Join(dir, chartFile))
	if err := xml.Unmarshal(text, &svg); err != nil || len(svg.Rects) != 3 || svg.Rects[1].Width != barsWidth/3 {
		t.Errorf("want a background and two bars, the first a third long (%v):\n%s", err, text)
	}
}
