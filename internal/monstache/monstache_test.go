package monstache

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/driftless-sync/driftless/internal/config"
)

// convert imports source, and returns the loaded result and all notes as one text.
func convert(t *testing.T, source string) (*config.Config, string) {
	t.Helper()
	converted, notes, err := Import([]byte(source))
	if err != nil {
		t.Fatal(err)
	}
	// Every secret in these tests ends in one of these.
	all := fmt.Sprint(string(converted), notes)
	if strings.Contains(all, "-secret") || strings.Contains(all, "%40secret") {
		t.Errorf("a secret was copied:\n%s", all)
	}
	cfg, err := config.Parse("driftless.yaml", converted, config.SearchType)
	if err != nil {
		t.Fatalf("%v\n%s", err, converted)
	}
	return cfg, fmt.Sprintln(notes)
}

func targets(cfg *config.Config) string {
	var all []string
	for _, d := range cfg.Definitions(config.Elasticsearch) {
		all = append(all, strings.Join(append([]string{strings.Join(d.Collections, ",")}, d.Except...), "!")+">"+d.Index)
	}
	return strings.Join(all, " ")
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from: %s", part, text)
		}
	}
}

func TestConvertsAWholeFileAndListsTheRest(t *testing.T) {
	t.Setenv("MONGODB_PASSWORD", "one")
	t.Setenv("ES_PASSWORD", "two")
	source, err := os.ReadFile("testdata/shop.toml")
	if err != nil {
		t.Fatal(err)
	}
	for _, text := range []string{string(source), "\uFEFF" + strings.ReplaceAll(string(source), "\n", "\r\n")} {
		cfg, notes := convert(t, text)
		sink, first := cfg.Sinks[0].Settings.(*config.SearchSink), cfg.Definitions(config.Elasticsearch)[0]
		got := []string{
			cfg.Source.URI, fmt.Sprint(sink.URLs), sink.Username, sink.Password, sink.TLS.CAFile, sink.TLS.CertFile,
			sink.TLS.KeyFile, cfg.HTTP.Listen, targets(cfg), fmt.Sprint(first.KeepOnDrop), string(first.Options),
		}
		want := []string{
			"mongodb://sync:one@db1:27017,db2:27017/?replicaSet=rs0", "[https://es1:9200 https://es2:9200]", "indexer",
			"two", "/etc/ssl/ca.pem", "/etc/ssl/client.pem", "/etc/ssl/client.key", ":8080",
			"shop.products>products shop.Reviews>shop.reviews shop.orders_*>" + wildIndex, "true",
			`{"ingest_pipeline":"embed"}`,
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Error(diff)
		}
		contains(t, notes, "MONGODB_PASSWORD", "ES_PASSWORD", "resume: not converted", "elasticsearch-max-conns: not",
			"gtm-settings: not", "[[script]]: the one for shop.products", "never let Monstache write",
			"$lookup: {from: brands, localField: brand_id, foreignField: _id, as: brands}")
	}
}

func TestSelectsTheCollectionsThatMonstacheDid(t *testing.T) {
	t.Parallel()
	const wild, nothing = ">" + wildIndex, placeholder + ">" + placeholder
	mapping := func(namespace, index string) string {
		return fmt.Sprintf("\n[[mapping]]\nnamespace = %q\nindex = %q", namespace, index)
	}
	for _, c := range []struct{ source, want, note string }{
		{`resume = true`, "*.*!monstache.*" + wild, "every database"},
		{`direct-read-namespaces = ["a.b"]`, "a.b>a.b", "does not name"},
		{`direct-read-namespaces = ["a.b"]` + mapping("c.d", "x"), "c.d>x a.b>a.b", ""},
		{`change-stream-namespaces = ["a", "a.b", "c"]`, "a.*,c.*" + wild, ""},
		{`change-stream-namespaces = ["a"]` + mapping("a.b", "x"), "a.b>x a.*!a.b" + wild, ""},
		{`change-stream-namespaces = ["a.b"]` + mapping("c.d", "x"), "a.b>a.b", `"c.d" is left out`},
		{`change-stream-namespaces = ["a.b"]` + mapping("a.b", "x") + mapping("a.b", "y"), "a.b>y", "the last"},
		{`change-stream-namespaces = ["a.b", "a.c"]` + mapping("a.b", "x") + mapping("a.c", "x"), "a.b,a.c>x",
			"unique_ids"},
		{`namespace-regex = '^a\.(b|c)s?$'`, "a.bs>a.bs a.b>a.b a.cs>a.cs a.c>a.c", ""},
		{`namespace-regex = '^a\.b$|^a\.c$'`, "a.b>a.b a.c>a.c", ""},
		{`namespace-regex = '^a\..+$'`, "a.*" + wild, ""},
		{`namespace-regex = '^a.b$'`, "a.b>a.b", "bare ."},
		{`namespace-regex = '^tenant_'`, "tenant_*.*" + wild, ""},
		{`namespace-regex = '\.users$'`, "*.users!monstache.*" + wild, ""},
		{`namespace-regex = 'a\.b'`, "*a.b*" + wild, ""},
		{`namespace-regex = '^a\.b\d+$'`, nothing, "no wildcard says the same"},
		{`namespace-regex = '^a\.b.+$'`, nothing, "no wildcard says the same"},
		{`namespace-regex = '(?i)^a\.b$'`, nothing, "no wildcard says the same"},
		{`namespace-regex = '^a\.b\d+$'` + mapping("a.b1", "x"), "a.b1>x", "no wildcard says the same"},
		{"namespace-exclude-regex = '^a\\.private$'\nchange-stream-namespaces = ['a', 'b']", "a.*,b.*!a.private" + wild, ""},
		{"namespace-exclude-regex = '^(a|b\\.tmp_.*|c\\.x)$|^a\\.'\nchange-stream-namespaces = ['a', 'b']", "b.*!b.tmp_*" + wild, ""},
		{"namespace-exclude-regex = 'log'\nchange-stream-namespaces = ['a']\ndirect-read-namespaces = ['a.log']",
			"a.log>a.log a.*!*.*log*" + wild, ""},
		{"namespace-exclude-regex = '^a\\.t\\d+$'\nchange-stream-namespaces = ['a']", nothing, "of a.* only what"},
		{"direct-read-namespaces = ['']\ndirect-read-dynamic-exclude-regex = '^a\\.'\nconfig-database-name = 'm'", "*.*!a.*!m.*" + wild, ""},
		{`namespace-regex = '^a\.(b|\$cmd)$'`, "a.b>a.b", ""},
		{`direct-read-namespaces = ["a.b"]` + mapping("a.*", "x") + mapping("a", "y"), "a.b>a.b", `each of ["a.*"; "a"] is left out`},
		{"namespace-exclude-regex = 'c$'\nchange-stream-namespaces = ['a.b', 'a.c']", "a.b>a.b", ""},
		{"direct-read-namespaces = ['']\ndirect-read-dynamic-include-regex = '^a\\.'", "a.*" + wild, ""},
		{"resumme = true\nverbose = true", "*.*!monstache.*" + wild, "resumme: not converted"},
	} {
		cfg, notes := convert(t, c.source)
		if got := targets(cfg); got != c.want {
			t.Errorf("%s\ngives %s, want %s", c.source, got, c.want)
		}
		contains(t, notes, c.note)
	}
}

func TestCredentialsBecomeVariables(t *testing.T) {
	for name, value := range map[string]string{
		"ES_PASSWORD": "pw", "ES_API_KEY": "key", "MONGODB_URI": "mongodb://h", "Mine": "own",
	} {
		t.Setenv(name, value)
	}
	for source, want := range map[string]string{
		`elasticsearch-urls = ["https://u:a/b@c-secret@es:9200"]`:               "u pw  <nil>",
		`elasticsearch-user = "${literal}"`:                                     "${literal} pw  <nil>",
		`elasticsearch-api-key = "k-secret"`:                                    "  key <nil>",
		"elasticsearch-user = 'u'\nelasticsearch-password = 'p-secret'":         "u pw  <nil>",
		"[aws-connect]\nregion = 'eu-west-1'\nsecret-key = 'a-secret'":          "   &{eu-west-1}",
		`mongo-url = "mongodb://h/?tlsCertificateKeyFilePassword=k-secret"`:     "   <nil>",
		`elasticsearch-api-key = "{{index . "Mine"}}"`:                          "  own <nil>",
		"elasticsearch-user = '{{.Mine}}'\nelasticsearch-password = 'p-secret'": "own pw  <nil>",
	} {
		cfg, _ := convert(t, source)
		s := cfg.Sinks[0].Settings.(*config.SearchSink)
		if got := fmt.Sprintf("%s %s %s %v", s.Username, s.Password, s.APIKey, s.AWS); got != want {
			t.Errorf("%s\ngives %q, want %q", source, got, want)
		}
	}
}

func TestTemplateVariablesStayVariables(t *testing.T) {
	t.Setenv("Es", "https://es:9200")
	t.Setenv("Db", "shop")
	cfg, notes := convert(t, `elasticsearch-urls = ["{{.Es}}"]
change-stream-namespaces = ["{{.Db}}.Items"]
[[mapping]]
namespace = "{{.Db}}.other"
index = "x"`)
	contains(t, fmt.Sprint(cfg.Sinks[0].Settings.(*config.SearchSink).URLs, targets(cfg), notes),
		"[https://es:9200]", "shop.Items>shop.items", `"${Db}.other"`)
}

func TestBadFilesNameTheCauseAndNoSecret(t *testing.T) {
	t.Parallel()
	for source, want := range map[string]string{
		"":                       "no Monstache setting",
		"```toml\nresume = true": "Markdown fence",
		"resume =\u00a0true":     "no-break space",
		"resume = {{.RESUME}}":   "template",
		`title = "other"`:        "no Monstache setting",
		"resume = true\nelasticsearch-password = hunter": "line 2: not valid TOML",
		`elasticsearch-urls = "http://u:hunter@es"`:      "line 1: elasticsearch-urls has the wrong type",
		`namespace-regex = "^a\.b$"`:                     "single quotes",
		`namespace-regex = '('`:                          "namespace-regex",
		"resume = true\nresume = true":                   "line 2: not valid TOML: the key is set twice",
		`mongo-url = "mongodb://u:hunter"`:               "source.uri",
		strings.Repeat("#", maxFileBytes+1):              "4 MB",
	} {
		_, _, err := Import([]byte(source))
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter") {
			t.Errorf("%.60s\ngives %v, want %q", source, err, want)
		}
	}
}

func TestRelationsToViewsBecomeMappingsOfTheirCollections(t *testing.T) {
	t.Parallel()
	const (
		people = "[[mapping]]\nnamespace = 'd.users_view'\nindex = 'people'\n"
		toView = "[[relate]]\nnamespace = 'd.users'\nwith-namespace = 'd.users_view'\n"
		teams  = "[[relate]]\nnamespace = 'd.teams'\nwith-namespace = 'd.users'\nmatch-field = 'team'\n"
		copyIt = `the view "d.users_view" of "d.users" the mapping reads the collection: copy the view's pipeline`
		join   = "$lookup: {from: teams, localField: team, foreignField: _id, as: teams} for d.users"
	)
	streams := func(list string) string { return "change-stream-namespaces = [" + list + "]\n" }
	for _, c := range []struct{ source, want, note string }{
		{streams("'d.users'") + people + toView + "keep-src = false", "d.users>people", copyIt},
		{"direct-read-namespaces = ['d.users_view']\n" + people + toView, "d.users>people", copyIt},
		{"direct-read-namespaces = ['d.users']\n" + streams("'d.users'") + people + toView, "d.users>people", copyIt},
		{streams("'d.users'") + toView, "d.users>d.users_view", copyIt},
		{streams("'d.users'") + people + strings.Replace(people, "_view", "", 1) + toView, "d.users>people", copyIt},
		{streams("'d.users'") + people + toView + "keep-src = true", "d.users>people d.users>d.users", copyIt},
		{streams("'d'") + people + toView + teams, "d.users>people d.*!d.users!d.users_view!d.teams>" + wildIndex, join},
		{streams("'d.users', 'd.teams'") + teams, "d.users>d.users", `"d.teams" gets no index`},
		{streams("'d.teams'") + teams + "keep-src = true", "d.teams>d.teams d.users>d.users", join},
	} {
		cfg, notes := convert(t, c.source)
		if got := targets(cfg); got != c.want {
			t.Errorf("%s\ngives %s, want %s", c.source, got, c.want)
		}
		contains(t, notes, c.note)
	}
}

func TestEachNoteIsSaidOnce(t *testing.T) {
	t.Parallel()
	count := func(tables int) int {
		source := "change-stream-namespaces = ['d']\n"
		for i := range tables {
			source += strings.ReplaceAll(
				"[[mapping]]\nnamespace = 'd.aN'\nindex = 'x'\ntype = '_doc'\n[[mapping]]\nnamespace = 'e.aN'\nindex = 'y'\n"+
					"[[script]]\nnamespace = 'd.aN'\n[[relate]]\nnamespace = 'd.bN'\nwith-namespace = 'd.vN'\n"+
					"[[relate]]\nnamespace = 'd.cN'\nwith-namespace = 'd.aN'\nmatch-field = 'c'\n", "N", fmt.Sprint(i))
		}
		_, notes, err := Import([]byte(source))
		if err != nil {
			t.Fatal(err)
		}
		contains(t, fmt.Sprint(notes), fmt.Sprintf(`"e.a%d"`, tables-1))
		return len(notes)
	}
	if few, many := count(2), count(146); few != many {
		t.Errorf("2 tables of each kind get %d notes, and 146 get %d", few, many)
	}
}

func TestNotesFitTheSettingsAndTheOutput(t *testing.T) {
	t.Parallel()
	const regex = "namespace-regex = 'd.foo_(.*)_x|bar$'\ndirect-read-namespaces = ['']\n"
	for _, c := range []struct{ source, want, not string }{
		{"exit-after-direct-reads = true", "run --once", "spelling"},
		{"exit-after-direct-reads = false\nresume = false\ncluster-name = ''\nworkers = []\nresume-strategy = 0\n" +
			"http-server-addr = ':1'\n[logs]\ninfo = ''", "", "not converted"},
		{"verbose = true\nresumme = false", "resumme: not converted", "obsolete"},
		{"[[mapping]]\nnamespace = 'a.b'\nindex = 'x'\ntype = '_doc'", "mapping.type: obsolete", "not a setting"},
		{"[[mapping]]\nnamespace = 'a.b'\nindex = 'x'\nresume = true", "mapping.resume: not converted", "obsolete"},
		{"[mongo-dial-settings]\nssl = true", "mongo-dial-settings: obsolete", "not a "},
		{"direct-read-cursors = 2", "direct-read-cursors: obsolete", "snapshot.rate"},
		{regex + "direct-read-dynamic-include-regex = 'd.foo_(.*)_y'", "", "no wildcard"},
		{regex + `direct-read-dynamic-exclude-regex = '\d'`, "", "no wildcard"},
	} {
		_, notes := convert(t, c.source)
		if !strings.Contains(notes, c.want) || strings.Contains(notes, c.not) {
			t.Errorf("%s\ngives %swant %q and not %q", c.source, notes, c.want, c.not)
		}
	}
}
