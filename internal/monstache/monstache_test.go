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
	cfg, err := config.Parse("driftless.yaml", converted)
	if err != nil {
		t.Fatalf("%v\n%s", err, converted)
	}
	return cfg, fmt.Sprintln(notes)
}

func targets(cfg *config.Config) string {
	var all []string
	for _, d := range cfg.Definitions(config.Elasticsearch) {
		all = append(all, strings.Join(d.Collections, ",")+">"+d.Index)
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
		sink, first := cfg.Sinks.Elasticsearch, cfg.Definitions(config.Elasticsearch)[0]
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
		{`resume = true`, "*.*" + wild, "every database"},
		{`direct-read-namespaces = ["a.b"]`, "a.b>a.b", "does not name"},
		{`direct-read-namespaces = ["a.b"]` + mapping("c.d", "x"), "c.d>x a.b>a.b", ""},
		{`change-stream-namespaces = ["a", "a.b", "c"]`, "a.*,c.*" + wild, ""},
		{`change-stream-namespaces = ["a"]` + mapping("a.b", "x"), "a.b>x a.*" + wild, "second index"},
		{`change-stream-namespaces = ["a.b"]` + mapping("c.d", "x"), "a.b>a.b", `"c.d" is left out`},
		{`change-stream-namespaces = ["a.b"]` + mapping("a.b", "x") + mapping("a.b", "y"), "a.b>y", "the last"},
		{`change-stream-namespaces = ["a.b", "a.c"]` + mapping("a.b", "x") + mapping("a.c", "x"), "a.b,a.c>x",
			"unique_ids"},
		{`namespace-regex = '^a\.(b|c)s?$'`, "a.bs>a.bs a.b>a.b a.cs>a.cs a.c>a.c", ""},
		{`namespace-regex = '^a\.b$|^a\.c$'`, "a.b>a.b a.c>a.c", ""},
		{`namespace-regex = '^a\..+$'`, "a.*" + wild, ""},
		{`namespace-regex = '^a.b$'`, "a.b>a.b", "bare ."},
		{`namespace-regex = '^tenant_'`, "tenant_*.*" + wild, ""},
		{`namespace-regex = '\.users$'`, "*.users" + wild, ""},
		{`namespace-regex = 'a\.b'`, "*a.b*" + wild, ""},
		{`namespace-regex = '^a\.b\d+$'`, nothing, "no wildcard says the same"},
		{`namespace-regex = '^a\.b.+$'`, nothing, "no wildcard says the same"},
		{`namespace-regex = '(?i)^a\.b$'`, nothing, "no wildcard says the same"},
		{`namespace-regex = '^a\.b\d+$'` + mapping("a.b1", "x"), "a.b1>x", "no wildcard says the same"},
		{"namespace-exclude-regex = '^a\\.private$'\nchange-stream-namespaces = ['a', 'b']", "b.*" + wild,
			"a.* is left out"},
		{"namespace-exclude-regex = 'c$'\nchange-stream-namespaces = ['a.b', 'a.c']", "a.b>a.b", ""},
		{"direct-read-namespaces = ['']\ndirect-read-dynamic-include-regex = '^a\\.'", "a.*" + wild, ""},
		{"resumme = true\nverbose = true", "*.*" + wild, "resumme: not converted"},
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
		s := cfg.Sinks.Elasticsearch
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
	contains(t, fmt.Sprint(cfg.Sinks.Elasticsearch.URLs, targets(cfg), notes),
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
