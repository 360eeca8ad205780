package config

import (
	"encoding/binary"
	"fmt"
	"strings"
	"testing"
)

func TestEachFaultGetsOneProblemAtItsLine(t *testing.T) {
	t.Parallel()
	const valid, cache = head + one, "    redis:\n      key: "
	second := func(collection, index string) string {
		return fmt.Sprintf("  - collection: %s\n    elasticsearch: {index: %q}\n", collection, index)
	}
	laughs := "x-0: &a0 [x, x, x, x, x, x, x, x, x]\n"
	for i := 1; i < 12; i++ {
		laughs += fmt.Sprintf("x-%d: &a%[1]d [%s]\n", i, strings.Repeat(fmt.Sprintf("*a%d, ", i-1), 9))
	}
	for _, c := range []struct {
		text string
		line int // -1 for any
		want string
	}{
		{"# nothing\n", 0, "empty"},
		{"- a\n", 1, "must be a YAML map"},
		{"mongo-url = \"x\"\n[[mapping]]\nindex = 'a: b'\n", -1, "import monstache"},
		{valid + "\tfilter: {}\n", 7, "tab"},
		{valid + "name: again\n", 7, `duplicate key "name": line 3`},
		{"{\"name\": \"a\",\n\"name\": \"b\", \"source\": {\"uri\": \"a\"}, \"sinks\": {\"redis\": " +
			`{"url": "a"}}, "mappings": {"collection": "a.b", "redis": {"key": "k{{_id}}"}}}`, 2, "duplicate key"},
		{valid + "---\nname: b\n", 7, "second YAML document"},
		{valid + cache + "{{_id}}\n", 8, "must be quoted"},
		{valid + cache + "{{a}}-{{b}}\n      ttl: 1h\n", 8, "must be quoted"},
		{valid + "    redis: {key: p:{{_id}}}\n", 7, "must be quoted"},
		{valid + "http: {listen: ${ADDRESS}}\n", 7, "variable must be quoted"},
		{valid + cache + "\"open\n      ttl: 1h\n", 8, "never closed"},
		{valid + cache + "“p:{{_id}}”\n", 8, "curly"},
		{valid + "   on_drop: keep\n    name: a\n", 7, "indentation"},
		{"```yaml\n" + valid + "```\n", 1, "Markdown fence"},
		{"name:\u00a0a\n\nsource:\n  uri: a\n", 1, "no-break"},
		{"// note\n{\"name\": \"a\"}\n", 1, "starts with #"},
		{valid + "# caf\xe9\n", 7, "save it as UTF-8"},
		{"\uFEFF" + valid + "# caf\xe9\n", 7, "save it as UTF-8"},
		{inUTF16(valid, binary.LittleEndian), 1, "save it as UTF-8"},
		{inUTF16(valid, binary.BigEndian), 1, "save it as UTF-8"},
		{valid + "# \x1a\n", 7, "control characters"},
		{valid + "    fliter: {}\n", 7, `unknown key "fliter": did you mean "filter"?`},
		{valid + "    onDrop: keep\n", 7, `did you mean "on_drop"?`},
		{valid + "    ttl: 1h\n", 7, "the keys here are collection,"},
		{head + "  - colection: a.b\n    elasticsearch: {index: a}\n", 5, `did you mean "collection"?`},
		{head + "  - collection: a.b\n    elastic: {index: a}\n", 6, `did you mean "elasticsearch"?`},
		{head + "  - collection: a.b\n", 5, "no sink"},
		{head + "  - collection: a.b\n    elasticsearch:\n", 6, "index is missing"},
		{head, 4, "at least one collection"},
		{strings.Replace(withSinks("redis: {url: a}"), "redis: {key", "elasticsearch: {index: a, id", 1), 3,
			"not configured"},
		{valid + second("shop.products", "b"), 7, "also named"},
		{valid + second("shop.b", "products"), 8, "same index on line 6"},
		{head + second("a.a", "x-{{t|lower}}") + second("a.b", "x-{{ t | lower }}"), 8, "same index"},
		{head + second("driftless.*", "x-{{$collection}}"), 5, "state.database"},
		{head + second("products", "a"), 5, "mappings[0].collection"},
		{valid + "    filter: {$where: x}\n", 7, "$where"},
		{valid + "    filter: {$where: x}\n" + cache + "k{{_id}}\n", 7, "$where"},
		{valid + "    pipeline:\n      - $group: {_id: 1}\n", 7, "$group"},
		{valid + "    pipeline:\n      - $lookup:\n        from: a\n", 8, "exactly one key"},
		{valid + cache + "\"{{a | upper}}\"\n", 8, "upper"},
		{head + "  - collection: a.b\n    elasticsearch:\n      index: a\n      id: \"{{a\"\n", 8, "elasticsearch.id"},
		{head + "  - collection: a.b\n    elasticsearch:\n      index: a\n      settings: {hidden: true}\n", 8,
			"hidden"},
		{valid + "    except: [tmp_*]\n", 7, `mappings[0].except: "tmp_*" lacks a part`},
		{valid + "    except: shop.products\n", 7, "also under collection"},
		{valid + "    include: []\n", 7, "is empty"},
		{valid + "    exclude: a, b\n", 7, "[a, b]"},
		{valid + "    filter: '{\"a\": 1}'\n", 7, "must be a map"},
		{valid + "    filter: {a:1}\n", 7, "space after each colon"},
		{valid + "    filter: {a: yes}\n", 7, "true or false"},
		{valid + "    filter: {a: 01234}\n", 7, "leading 0"},
		{valid + "    filter: {a: {$lt: Infinity}}\n", 7, ".inf"},
		{valid + "    filter: {a: NaN}\n", 7, ".nan"},
		{valid + "    filter: {a: 2024-01-02}\n", 7, "$date"},
		{valid + "    filter: {a: ObjectId(\"1\")}\n", 7, "$oid"},
		{valid + "    filter: {a: 9223372036854775808}\n", 7, "64-bit"},
		{valid + "    filter: {a: {$date: 01/02/2024}}\n", 7, "must be a date"},
		{valid + "    filter: {a: {$oid: abc}}\n", 7, "24 hex digits"},
		{valid + cache + "k{{_id}}\n      ttl: 1M\n", 9, "length of time"},
		{valid + cache + "k{{_id}}\n      ttl: -5\n", 9, "length of time"},
		{valid + cache + "k{{_id}}\n      ttl: 999999999d\n", 9, "length of time"},
		{valid + "state: {lease: 500ms}\n", 7, "at least 1s"},
		{valid + "state: {tls: true}\n", 7, "needs state.uri"},
		{valid + "partitions: 0\n", 7, "from 1 to"},
		{valid + "snapshot: {rate: 20.000}\n", 7, "whole number"},
		{valid + "http: {listen: localhost}\n", 7, "host:port"},
		{valid + "log: {level: loud}\n", 7, "info, debug, warn or error"},
		{strings.Replace(valid, "name: shop", "name: Shop", 1), 3, "lower-case"},
		{withURI("${NOT_SET}"), 1, "NOT_SET is not set"},
		{withURI("${A-b}"), 1, "${NAME:-default}"},
		{withURI("${file:none}"), 1, "cannot read none"},
		{withURI("postgres://db"), 1, "mongodb://"},
		{withURI("mongodb://db/?connectTimeoutMS=soon"), 1, "connectTimeoutMS"},
		{withURI("mongodb://a,b/?directConnection=true"), 1, "direct connection"},
		{withURI("mongodb+srv://db:27017"), 1, "no port"},
		{withSinks("elasticsearch: {}"), 2, "url is missing"},
		{withSinks("elasticsearch: {url: a, username: u}"), 2, "password is missing"},
		{withSinks("elasticsearch: {url: a, api_key: k, aws: {region: r}}"), 2, "only one of"},
		{withSinks("elasticsearch: {cloud_id: x}"), 2, "not a cloud id"},
		{withSinks("redis: {url: [a, b]}"), 2, "cluster: true"},
		{withSinks("redis: {url: a/1, cluster: true}"), 2, "database 0"},
		{withSinks("redis: {url: a, tls: {key_file: k}}"), 2, "cert_file is missing"},
		{valid + "#" + strings.Repeat("x", maxFileBytes), 0, "4 MB"},
		{laughs + valid, -1, "aliases expanded"},
		{"x-a: &a [*a]\n" + valid, 1, "refers to itself"},
		{"x-a: &a {<<: *a}\n" + valid, 1, "refers to itself"},
		{"x-a: " + strings.Repeat("[", 200) + strings.Repeat("]", 200), 1, "nested more than 100"},
		{strings.Repeat("[", 1<<20), -1, "nested more than 100"},
	} {
		problems := refusal(t, c.text, nil).Problems()
		if len(problems) != 1 || c.line >= 0 && problems[0].Line != c.line ||
			!strings.Contains(problems[0].Error(), c.want) {
			t.Errorf("%.300s\ngives %v\nwant one problem on line %d with %q",
				strings.TrimPrefix(c.text, head), problems, c.line, c.want)
		}
	}
}

func TestListsEveryProblemAtOnce(t *testing.T) {
	t.Parallel()
	text := head + one + "    on_drop: ${A}${B}\n    exlude: [a]\npartitions: many\n"
	equal(t, `the config has 4 problems:
  driftless.yaml:7: mappings[0].on_drop: the variable A is not set: set it, or write ${A:-default}
  driftless.yaml:7: mappings[0].on_drop: the variable B is not set: set it, or write ${B:-default}
  driftless.yaml:8: mappings[0]: unknown key "exlude": did you mean "exclude"?
  driftless.yaml:9: partitions: must be a whole number from 1 to 1024, written in digits only`,
		refusal(t, text, nil).Error())
}

func TestNoMessageQuotesASecret(t *testing.T) {
	t.Parallel()
	var texts []string
	for _, rest := range []string{
		"u:hun/ter@h", "u:hun?ter@h", "u:1?hun=ter@h", "u:hunter%zz@h", "u:hunter", "u:hunter@h:port", "u:hunter@",
	} {
		texts = append(texts, withURI("mongodb://"+rest), withURI("mongo://"+rest),
			withSinks(`elasticsearch: {url: "http://`+rest+`"}`), withSinks(`redis: {url: "redis://`+rest+`"}`))
	}
	for _, password := range []string{
		": *hunter", ": !hunter", ": @hunter", ": a,hunter", ":hunter", ": [hunter]", ": {hunter}", `: "hunter`,
		`: "\hunter"`, `: "${hunter"`, ": a: hunter", ": %hunter",
	} {
		texts = append(texts, withSinks("redis: {url: a, password"+password+"}"))
	}
	texts = append(texts, withSinks("redis: {redis://u:hunter@h}"), withSinks("redis: redis://u:hunter@h"),
		withSinks(`redis: {url: a, cluster: "${SECRET}"}`), withSinks(`redis: {url: "redis://:hunter@a/x"}`))
	for _, text := range texts {
		message := refusal(t, text, env{"SECRET": "hunter"}).Error()
		if strings.Contains(message, "hun") || strings.Contains(message, "ter@") {
			t.Errorf("%s\ngives %s", text, message)
		}
	}
}

func TestRedactRemovesSecretsAndSparesWords(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ password, text, want string }{
		{`s3cr/t "x"`, `a s3cr/t "x"b s3cr%2Ft+%22x%22 "s3cr/t \"x\""`, `a ***b *** "***"`},
		{"hunter", "hunter hunter, hunters", "*** ***, hunters"},
		{"a", "a bad password: a, in redis://u:a@h", "a bad password: ***, in redis://u:***@h"},
		{"pass", "the pass passed", "the pass passed"},
		{"driftless", "run driftless check with password=driftless", "run driftless check with password=***"},
		{"hunter", "Basic Omh1bnRlcg==", "Basic ***"},
		{"hunter", "mongodb://u:other@h and a@b", "mongodb://u:***@h and a@b"},
	} {
		cfg := load(t, withSinks(`redis: {url: a, password: "${P}"}`), env{"P": c.password})
		equal(t, c.want, cfg.Redact(c.text))
	}
	cfg := load(t, `source: {uri: "mongodb://u:first%40pw@h/?tlsCertificateKeyFilePassword=second-pw"}
state: {uri: "mongodb://u:third-pw@h"}
sinks:
  elasticsearch: {url: a, api_key: fourth-pw}
  redis: {url: "redis://:fifth-pw@a", sentinel: m, sentinel_password: sixth-pw}
mappings:
`+one, nil)
	equal(t, "*** *** *** *** *** *** ***",
		cfg.Redact("first@pw first%40pw second-pw third-pw fourth-pw fifth-pw sixth-pw"))
}
