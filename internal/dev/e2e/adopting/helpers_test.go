package adopting

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/driftless-sync/driftless/internal/dev/e2e/harness"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

// newWorld waits longer than most, since these tests create many indexes, which a busy server does one at a time.
func newWorld(t *testing.T, with ...harness.Option) *harness.World {
	t.Helper()
	w := harness.New(t, with...)
	w.Patience = 5 * time.Minute
	return w
}

type finding struct{ Level, Topic, Message, Fix string }

type report struct {
	t                *testing.T
	Errors, Warnings int
	Findings         []finding
}

// check runs the command, and holds it to its rules: errors decide the exit status, and each problem has a fix.
func check(t *testing.T, w *harness.World) report {
	t.Helper()
	r := report{t: t}
	if code := w.RunJSON(&r, "check").Code; code != min(r.Errors, 1) {
		t.Fatalf("check found %d errors and exited with %d", r.Errors, code)
	}
	for _, f := range r.Findings {
		if (f.Level == "warning" || f.Level == "error") && f.Fix == "" {
			t.Errorf("no fix for %+v", f)
		}
	}
	return r
}

func (r report) all(level, topic, pattern string) (found []finding) {
	for _, f := range r.Findings {
		if f.Level == level && f.Topic == topic && regexp.MustCompile(pattern).MatchString(f.Message) {
			found = append(found, f)
		}
	}
	return found
}

// fix returns the fix of the one finding that matches.
func (r report) fix(level, topic, pattern string) string {
	r.t.Helper()
	found := r.all(level, topic, pattern)
	if len(found) != 1 {
		r.t.Fatalf("want one %s on %s that matches %q, got %d", level, topic, pattern, len(found))
	}
	return found[0].Fix
}

// has counts problems. It leaves out the warning for a short oplog, which a shared server may have.
func (r report) has(errors, warnings int) {
	r.t.Helper()
	if got := r.Warnings - len(r.all("warning", "oplog", "")); r.Errors != errors || got != warnings {
		r.t.Fatalf("got %d errors and %d warnings, want %d and %d", r.Errors, got, errors, warnings)
	}
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is not in:\n%s", part, text)
		}
	}
}

func read(t *testing.T, path ...string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(path...))
	testenv.Must(t, err)
	return string(text)
}

func write(t *testing.T, w *harness.World, name, text string) {
	t.Helper()
	testenv.Must(t, os.WriteFile(filepath.Join(w.Dir, name), []byte(w.Expand(text)), 0o600))
}

// fromDocs returns the first group of each match in a page, of which there must be count.
func fromDocs(t *testing.T, page, pattern string, count int) (found []string) {
	t.Helper()
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(read(t, "../../../../docs", page), -1) {
		found = append(found, match[1])
	}
	if len(found) != count {
		t.Fatalf("%s has %d matches of %s, want %d", page, len(found), pattern, count)
	}
	return found
}

func command(t *testing.T, db *mongo.Database, text string) {
	t.Helper()
	var document bson.D
	testenv.Must(t, bson.UnmarshalExtJSON([]byte(text), false, &document))
	testenv.Must(t, db.RunCommand(t.Context(), document).Err())
}

func search(t *testing.T, w *harness.World, method, path, body string) string {
	t.Helper()
	status, reply := w.Search(method, path, w.Expand(body))
	if status >= 300 {
		t.Fatalf("%s %s: %d %s", method, path, status, reply)
	}
	return reply
}

var (
	bareKey     = regexp.MustCompile(`([{ ])(\w+):`)
	createIndex = regexp.MustCompile(
		`^db.getSiblingDB\("(\w+)"\).getCollection\((".*")\).createIndex\((\{.*?\})(?:, \{(.*)\})?\)$`)
	createRole = regexp.MustCompile(`^db.getSiblingDB\("(\w+)"\).createRole\(\{role:(.*)\)$`)
	grantRoles = regexp.MustCompile(`^db.getSiblingDB\("(\w+)"\).grantRolesToUser\((".*?"), (.*)\)$`)
)

// mongosh runs a fix as the command that the shell would send for it.
func mongosh(t *testing.T, w *harness.World, fix string) {
	t.Helper()
	for statement := range strings.SplitSeq(fix, "; ") {
		var m []string
		var text string
		if m = createIndex.FindStringSubmatch(statement); m != nil {
			options := strings.TrimSuffix(", "+m[4], ", ")
			text = `{createIndexes: ` + m[2] + `, indexes: [{name: "` + testenv.Name(t) + `", key: ` + m[3] + options + `}]}`
		} else if m = createRole.FindStringSubmatch(statement); m != nil {
			text = `{createRole:` + m[2]
		} else if m = grantRoles.FindStringSubmatch(statement); m != nil {
			text = `{grantRolesToUser: ` + m[2] + `, roles: ` + m[3] + `}`
		} else {
			t.Fatalf("not a command: %s", statement)
		}
		command(t, w.Mongo.Database(m[1]), bareKey.ReplaceAllString(text, `$1"$2":`))
	}
}
