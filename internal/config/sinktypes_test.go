package config

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

func TestTargetsFindTheirSinks(t *testing.T) {
	t.Parallel()
	const a, b, named = "a: {type: redis, url: a}", "b: {type: redis, url: b}", "redis: {url: c}"
	for _, c := range []struct{ sinks, keys, want string }{
		{a, "", "[a]"},
		{a + ", " + named, "", "[redis]"},
		{a + ", " + b, ", sink: b", "[b]"},
		{a + ", " + b, ", sink: [b, a, b]", "[a b]"},
		{a + ", " + b, "", "sink is missing: name one or more of a, b"},
		{a + ", elasticsearch: {url: e}", ", sink: elasticsearch", `there is no sink "elasticsearch" of type redis; these are: a`},
		{a + ", b: {type: redis, url: a}", ", sink: a", "has the address of the sink a"},
		{"a: {type: valkey, url: a}", "", "must be elasticsearch or redis"},
		{"A b: {type: redis, url: a}", "", "a sink's name must be"},
		{"elasticsearch: {type: redis, url: a}", "", "is named like another type"},
		{named + ", cache: {url: a}", "", "or any name with a type"},
	} {
		text := fmt.Sprintf("source: {uri: db}\nsinks: {%s}\nmappings: {collection: a.b, redis: {key: 'k{{_id}}'%s}}", c.sinks, c.keys)
		cfg, err := newDecoder("f", env{}.lookup, builtIn).parse([]byte(text))
		got := fmt.Sprint(err)
		if err == nil {
			got = fmt.Sprint(slices.Sorted(maps.Keys(cfg.definitions)))
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("%s\ngot %s, want %s", text, got, c.want)
		}
	}
}

func TestReloadTakesOnlyAChangeOfMappings(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "driftless.yaml")
	const text = "source: {uri: db, tls: true}\nsinks: {redis: {url: a, password: first-secret}}\nmappings: {collection: a.b, redis: {key: 'k{{_id}}'}}\n"
	cfg, err := Parse(path, []byte(text), builtIn...)
	testenv.Must(t, err)
	for next, want := range map[string]string{
		"# a comment\n" + strings.Replace(text, "a.b", "a.c", 1): "a.c",
		strings.Replace(text, "first", "other", 1):               "a change of sinks needs a restart",
		text + "snapshot: {read_preference: nearest}\nname: b":   "a change of name, snapshot needs",
	} {
		testenv.Must(t, os.WriteFile(path, []byte(next), 0o600))
		if got := fmt.Sprint(cfg.Reload(builtIn...)); !strings.Contains(got, want) {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
