package stored

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/dev/e2e/drill"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

// fixture is a stopped deployment. Each field is one file.
type fixture struct {
	About  about
	Source database
	State  database
	Search map[string]index
	Redis  map[string]key
}

// about is what the release that wrote a fixture said of it.
type about struct {
	Name        string
	CapturedAt  time.Time
	Targets     map[string]drill.Target
	DeadLetters []drill.Letter
	// UUIDs has that of each source collection, in base64.
	UUIDs map[string]string
	// HasSets says that its config is followed by setsConfig.
	HasSets bool `json:",omitempty"`
}

// database has the documents of each collection, in canonical Extended JSON.
type database map[string][]json.RawMessage

type index struct {
	UUID      string
	Settings  map[string]any
	Mappings  json.RawMessage
	Aliases   json.RawMessage
	Documents []document
}

type document struct {
	ID      string          `json:"_id"`
	Routing string          `json:"_routing,omitempty"`
	Version int64           `json:"_version"`
	Source  json.RawMessage `json:"_source"`
}

// key is a string, a hash or a set. A ledger is binary, so its fields are percent-encoded and its values in hex.
type key struct {
	String  string             `json:",omitempty"`
	Hash    map[string]string  `json:",omitempty"`
	Members []string           `json:",omitempty"`
	Scores  map[string]float64 `json:",omitempty"`
	Ledger  map[string]string  `json:",omitempty"`
	Expires bool               `json:",omitempty"`
}

func (f *fixture) files() map[string]any {
	return map[string]any{
		"about.json": &f.About, "source.json": &f.Source, "state.json": &f.State,
		"search.json": &f.Search, "redis.json": &f.Redis,
	}
}

// formats names the fixture's directory.
func (f *fixture) formats(t *testing.T) string {
	t.Helper()
	state := 0
	for _, documents := range f.State {
		for _, text := range documents {
			var document struct{ Format int }
			testenv.Must(t, bson.UnmarshalExtJSON(text, true, &document))
			state = max(state, document.Format)
		}
	}
	var control struct {
		Meta struct{ Driftless struct{ Format int } } `json:"_meta"`
	}
	testenv.Must(t, json.Unmarshal(f.Search[controlIndex(f.About.Name)].Mappings, &control))
	ledger, err := hex.DecodeString(f.Redis[ledgerKey(f.About.Name)].Ledger["driftless:format"])
	testenv.Must(t, err)
	return fmt.Sprintf("state%d-search%d-redis%s", state, control.Meta.Driftless.Format, ledger)
}

func controlIndex(deployment string) string { return "driftless-" + deployment + ".control" }
func ledgerKey(deployment string) string    { return "driftless:" + deployment + ":ledger" }

// load reads a fixture as that of the deployment with the given name.
func load(t *testing.T, dir, name string) *fixture {
	t.Helper()
	read := func(file string) []byte {
		text, err := os.ReadFile(filepath.Join(dir, file))
		testenv.Must(t, err)
		return text
	}
	var captured about
	testenv.Must(t, json.Unmarshal(read("about.json"), &captured))
	f := new(fixture)
	for file, part := range f.files() {
		testenv.Must(t, json.Unmarshal(bytes.ReplaceAll(read(file), []byte(captured.Name), []byte(name)), part))
	}
	return f
}

// shortValue finds an object or a list of one or two short members, which indenting has spread over several lines.
var shortValue = regexp.MustCompile(`([{\[])\n *(?:(.{1,60},)\n *( .{0,60}[^{\[\n])|(.{0,90}[^{\[\n]))\n *([}\]])`)

// save fails if the directory exists.
func (f *fixture) save(t *testing.T, dir string) {
	t.Helper()
	testenv.Must(t, os.Mkdir(dir, 0o755))
	for file, part := range f.files() {
		text, err := json.MarshalIndent(part, "", " ")
		testenv.Must(t, err)
		for shortValue.Match(text) {
			text = shortValue.ReplaceAll(text, []byte("$1$2$3$4$5"))
		}
		testenv.Must(t, os.WriteFile(filepath.Join(dir, file), append(text, '\n'), 0o644))
	}
}
