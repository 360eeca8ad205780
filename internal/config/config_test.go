package config

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/readpref"

	"github.com/driftless-sync/driftless/events"
	"github.com/driftless-sync/driftless/mapping"
)

var sameConfig = cmp.Options{
	cmp.AllowUnexported(Config{}), cmpopts.IgnoreFields(Config{}, "secrets"), cmpopts.IgnoreUnexported(TLS{}),
	cmp.Comparer(func(a, b *readpref.ReadPref) bool { return a.Mode() == b.Mode() }),
}

func equal(t *testing.T, want, got any) {
	t.Helper()
	if diff := cmp.Diff(want, got, sameConfig); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}

func TestFillsInDefaults(t *testing.T) {
	t.Parallel()
	cfg := load(t, withSinks("elasticsearch: {url: es}"), nil)
	equal(t, "[http://es:9200]", fmt.Sprint(settingsOf[*SearchSink](cfg).URLs))
	equal(t, &Config{
		File: "driftless.yaml", Name: "default", Source: Source{URI: "mongodb://db"}, Partitions: 1,
		Snapshot: Snapshot{Parallelism: 4, ReadPreference: readpref.Primary()},
		State:    State{Database: "driftless", Lease: 10 * time.Second},
		HTTP:     HTTP{MaxLag: time.Minute}, Log: Log{Level: slog.LevelInfo, Format: "text"},
		Verify: Verify{Rate: 1000},
		Sinks: []Sink{{
			Name: Elasticsearch, Type: Elasticsearch, Address: "http://es:9200",
			Settings: &SearchSink{URLs: settingsOf[*SearchSink](cfg).URLs},
		}},
		mappingNames: []string{"a.b"},
		definitions: map[string][]mapping.Definition{Elasticsearch: {{
			Name: "a.b", Collections: []string{"a.b"}, Index: "a", Key: "{{_id}}", Format: mapping.FormatSearch,
		}}},
	}, cfg)
}

func TestReadsEverySetting(t *testing.T) {
	t.Parallel()
	cfg, err := Load("testdata/full.yaml", builtIn...)
	if err != nil {
		t.Fatal(err)
	}
	equal(t, Source{
		URI: "mongodb://db:27017/?replicaSet=rs0", EnableImages: true,
		TLS: &TLS{CAFile: "testdata/ca.pem", CertFile: "testdata/client.pem", KeyFile: "testdata/client.key"},
	}, cfg.Source)
	equal(t, Snapshot{Parallelism: 8, Rate: 20000, ReadPreference: readpref.SecondaryPreferred()}, cfg.Snapshot)
	equal(t, State{"mongodb://state:27017", "sync", 5 * time.Second, &TLS{CAFile: "/etc/ca.pem"}}, cfg.State)
	equal(t,
		[]any{2, HTTP{"127.0.0.1:9480", 90 * time.Second}, Log{slog.LevelDebug, "json"},
			Verify{168 * time.Hour, 500, true}},
		[]any{cfg.Partitions, cfg.HTTP, cfg.Log, cfg.Verify})
	equal(t, []string{"products", "shop.admins,shop.users", "orders"}, cfg.MappingNames())
	toRedis := events.Definition{
		Name: "orders", Collections: []string{"shop.orders"}, Exclude: []string{"card"}, Format: events.Debezium,
		Operations: []events.Operation{events.Insert, events.Delete}, Snapshot: true, Topic: "orders", MaxLen: 1000,
	}
	toKafka := toRedis
	toKafka.Topic, toKafka.Key, toKafka.MaxLen = "shop.{{$collection}}", "{{customer}}", 0
	equal(t, []Entry{{Redis, toRedis}, {Kafka, toKafka}}, cfg.Entries)

	search, cache := cfg.Definitions(Elasticsearch), cfg.Definitions(Redis)
	equal(t, `{"status":"active","price":{"$gt":{"$numberDouble":"9.5"}},"listed":true}`,
		canonical(t, search[0].Filter))
	equal(t, `{"$lookup":{"from":"brands","localField":"brand_id","foreignField":"_id","as":"brand"}}`,
		canonical(t, search[0].Pipeline[0]))
	want := mapping.Definition{
		Name: "products", Collections: []string{"shop.products"}, KeepOnDrop: true,
		Filter: search[0].Filter, Pipeline: []bson.Raw{search[0].Pipeline[0]},
		Include: []string{"name", "price", "brand"}, Rename: []mapping.Rename{{From: "name", To: "title"}},
		Key: "product:{{_id}}", Format: mapping.FormatJSON, Options: json.RawMessage(`{"hash":true,"ttl_ms":3600000}`),
	}
	equal(t, []mapping.Definition{want, {
		Name: "shop.admins,shop.users", Collections: []string{"shop.users", "shop.admins"}, UniqueIDs: true,
		Exclude: []string{"password"}, Key: "user:{{_id}}", Format: mapping.FormatNone,
	}}, cache)
	want.Index, want.Key, want.Routing, want.Format = "products", "{{sku}}", "{{tenant}}", mapping.FormatSearch
	want.Options = []byte(`{"settings":{"number_of_shards":"2"},` +
		`"mappings":{"dynamic":false},"ingest_pipeline":"embed"}`)
	want.Tuning = []byte(`{"max_indexes":10,"verify_ignore":["vector"]}`)
	equal(t, []mapping.Definition{want}, search)
}

func inUTF16(text string, order binary.AppendByteOrder) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		data = order.AppendUint16(data, unit)
	}
	return string(data)
}

func TestReadsFilesAsPeopleSaveThem(t *testing.T) {
	t.Parallel()
	const clean = `source:
  uri: mongodb://db
  enable_images: true
sinks:
  redis:
    url: redis://cache:6379
mappings:
  - collection: [a.b]
    filter: {tag: "é/😀"}
    redis:
      key: "k:{{_id}}"
      ttl: 168h
`
	swap := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(clean) }
	for name, text := range map[string]string{
		"CRLF":            swap("\n", "\r\n"),
		"CR":              swap("\n", "\r"),
		"BOM":             "\uFEFF" + clean,
		"UTF-16LE":        inUTF16("\uFEFF"+swap("\n", "\r\n"), binary.LittleEndian),
		"UTF-16BE":        inUTF16("\uFEFF"+clean, binary.BigEndian),
		"markers":         "---\n" + clean + "...\n",
		"empty documents": "---\n# note\n---\n" + clean + "---\n",
		"yes":             swap("true", "yes"),
		"True":            swap("true", "True"),
		"seconds":         swap("168h", "604800"),
		"days":            swap("168h", "7d"),
		"words":           swap("168h", "6 days 24 hours"),
		"scalar for list": swap("[a.b]", "a.b"),
		"list for scalar": swap("redis://cache:6379", "[redis://cache:6379]"),
		"no scheme":       swap("redis://", "", "mongodb://", ""),
		"trailing slash":  swap(":6379", ":6379/"),
		"bare template":   swap(`"k:{{_id}}"`, "k:{{_id}}"),
		"merge keys": "x-a: &a {ttl: 7d, key: other}\nx-b: &b {ttl: 1s, type: string}\n" +
			swap("ttl: 168h", "<<: [*a, *b]"),
		"JSON": "\t{\n\t\"$schema\": \"x\", \"source\":{\"uri\":\"mongodb:\\/\\/db\",\"enable_images\":true},\n" +
			`"http": null, "sinks": {"redis": {"url": "redis://cache:6379"}}, "mappings": [{"collection": "a.b",` +
			`"filter": {"tag": "\u00e9\/\ud83d\ude00"}, "redis": {"key": "k:{{_id}}", "ttl": 604800}}]}`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			equal(t, load(t, clean, nil), load(t, text, nil))
		})
	}
}

func TestFiltersKeepOrderAndTypes(t *testing.T) {
	t.Parallel()
	const day = `{"$date":{"$numberLong":"1704153600000"}}`
	for value, want := range map[string]string{
		`{z: x, a: y, m: ~}`:                    `{"z":"x","a":"y","m":null}`,
		`5`:                                     `{"$numberInt":"5"}`,
		`9007199254740993`:                      `{"$numberLong":"9007199254740993"}`,
		`5.0`:                                   `{"$numberDouble":"5.0"}`,
		`-.inf`:                                 `{"$numberDouble":"-Infinity"}`,
		`["5", "no", !!str 7, True]`:            `["5","no","7",true]`,
		`{$date: 2024-01-02}`:                   day,
		`{$date: "2024-01-02T01:00:00+01:00"}`:  day,
		`{$date: 2024-01-02 00:00:00.000}`:      day,
		`{$date: 1704153600000}`:                day,
		`{$date: {$numberLong: 1704153600000}}`: day,
		`{$oid: 012345678901234567890123}`:      `{"$oid":"012345678901234567890123"}`,
		`{$numberLong: 5}`:                      `{"$numberLong":"5"}`,
		`{$numberDecimal: 0.10}`:                `{"$numberDecimal":"0.10"}`,
		`{$regex: ^a, $options: i}`:             `{"$regex":"^a","$options":"i"}`,
		`{$in: [{$regex: ^a}]}`:                 `{"$in":[{"$regularExpression":{"pattern":"^a","options":""}}]}`,
		`{$type: string}`:                       `{"$type":"string"}`,
		`{$timestamp: {t: 1, i: 2}}`:            `{"$timestamp":{"t":1,"i":2}}`,
		`{$minKey: 1}`:                          `{"$minKey":1}`,
		`{$binary: {base64: AA==, subType: 0}}`: `{"$binary":{"base64":"AA==","subType":"00"}}`,
		`${N}`:                                  `{"$numberInt":"7"}`,
		`"${N}"`:                                `"7"`,
		`${YAML}`:                               `"{$ne: null} # ${N}"`,
		`${WORD}`:                               `"no"`,
		`${UNSET:-${N}}`:                        `{"$numberInt":"7"}`,
		`${EMPTY:-a{b}c}`:                       `"a{b}c"`,
		`$$var $${N} $N`:                        `"$$var ${N} $N"`,
	} {
		cfg := load(t, head+one+"    filter:\n      v: "+value,
			env{"N": "7", "YAML": "{$ne: null} # ${N}", "WORD": "no", "EMPTY": ""})
		equal(t, `{"v":`+want+`}`, canonical(t, cfg.Definitions(Elasticsearch)[0].Filter))
	}
}

func TestValuesComeFromVariablesAndFiles(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("PARTS", "3")
	t.Setenv("REPAIR", "true")
	text := withSinks(`redis: {url: cache, password: "${file:secret}"}`) +
		"partitions: ${PARTS}\nverify:\n  repair: ${REPAIR}\n"
	for name, content := range map[string]string{"driftless.yaml": text, "secret": " a: #${b} \r\n"} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	cfg, err := Load(filepath.Join(dir, "driftless.yaml"), builtIn...)
	if err != nil {
		t.Fatal(err)
	}
	equal(t, []any{3, true, " a: #${b} "}, []any{cfg.Partitions, cfg.Verify.Repair, settingsOf[*RedisSink](cfg).Password})
}

func TestTidiesSearchAddresses(t *testing.T) {
	t.Parallel()
	for settings, want := range map[string]string{
		`url: "es:9201/"`:                        "[http://es:9201]  ",
		`url: "es:443"`:                          "[https://es:443]  ",
		`url: "es:9200", tls: true`:              "[https://es:9200]  ",
		`url: "HTTP://a/x/, http://b"`:           "[http://a/x http://b]  ",
		`url: "https://u:p%40,w@a"`:              "[https://a] u:p@,w ",
		`url: a, api_key: "id:key"`:              "[http://a:9200]  aWQ6a2V5",
		`cloud_id: "x:ZXMuaW86OTI0MyRhYmMkaw=="`: "[https://abc.es.io:9243]  ",
	} {
		s := settingsOf[*SearchSink](load(t, withSinks("elasticsearch: {"+settings+"}"), nil))
		equal(t, want, fmt.Sprint(s.URLs, " ", strings.Trim(s.Username+":"+s.Password, ":"), " ", s.APIKey))
	}
}

func TestTemplatesThatNamespacesKeepApartCoexist(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		template, a, b string
		apart          bool
	}{
		{"{{$collection}}", "s.a", "s.b", true},
		{"{{$collection}}", "s.a_*", "s.b_*", true},
		{"{{$db}}-{{$collection}}", "s.*", "t.*", true},
		{"{{$collection}}", "s.a", "t.A", false},
		{"{{$collection}}", "s.*", "t.b", false},
		{"{{$collection}}", "s.a*", "s.*b", false},
		{"{{$db}}", "s.a", "s.b", false},
		{"{{$collection}}", "s.*, except: s.a", "s.a", true},
		{"{{$collection}}", "s.a_*", "s.*, except: s.a*", true},
		{"{{$db}}-{{$collection}}", "s.*, except: s.a", "'*.a'", true},
		{"{{$collection}}", "s.*, except: s.a", "t.a", false},
		{"{{$collection}}", "s.*, except: s.a", "s.a*", false},
		{"{{$collection}}", "[s.*, s.ab], except: s.a*", "s.ab", false},
		{"{{$collection}}", "s.*, except: s.a", "s.A", false},
	} {
		const entry = "  - {collection: %s, elasticsearch: {index: \"x-%s\"}}\n"
		_, err := Parse("f", fmt.Appendf(nil, head+entry+entry, c.a, c.template, c.b, c.template), builtIn...)
		if (err == nil) != c.apart || err != nil && !strings.Contains(err.Error(), "same index") {
			t.Errorf("%v: %v", c, err)
		}
	}
}

func TestAFileThatCannotBeReadIsAConfigError(t *testing.T) {
	t.Parallel()
	for _, path := range []string{"testdata/none.yaml", "testdata"} {
		_, err := Load(path, builtIn...)
		if _, ok := errors.AsType[*Error](err); !ok || !strings.HasPrefix(err.Error(), path+": ") {
			t.Errorf("%s gives %v", path, err)
		}
	}
}
