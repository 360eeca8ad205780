package drill

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
)

// Equal fails the test unless two values are equal. Empty and nil count as the same.
func Equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

// Contains fails the test unless the text holds each part.
func Contains(t *testing.T, what, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("%s lacks %q:\n%s", what, part, text)
		}
	}
}

// Mentions fails the test unless the text matches each regular expression.
func Mentions(t *testing.T, text string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(text) {
			t.Fatalf("no match for %q in:\n%s", pattern, text)
		}
	}
}

var snapshotCause = regexp.MustCompile(`snapshot started.*\bcause=(\w+)`)

// Snapshots fails the test unless the log shows snapshots with just these causes, in any order.
func Snapshots(t *testing.T, log string, causes ...string) {
	t.Helper()
	var started []string
	for _, match := range snapshotCause.FindAllStringSubmatch(log, -1) {
		started = append(started, match[1])
	}
	slices.Sort(started)
	Equal(t, "causes of the snapshots started", started, slices.Sorted(slices.Values(causes)))
}
