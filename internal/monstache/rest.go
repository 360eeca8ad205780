package monstache

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/BurntSushi/toml"
)

// hint is what to do about some settings. A name that ends in - is a prefix.
type hint struct{ settings, way string }

// obsolete holds the settings that only earlier releases of Monstache had.
var obsolete = []hint{
	{"mongo-dial-settings mongo-session-settings mongo-x509-settings mongo-pem-file mongo-validate-pem-file",
		"put timeouts into source.uri, and TLS under source.tls"},
	{"mapping.type", "an index no longer has types"},
	{"enable-shards", "a sharded cluster needs only source.uri"},
	{"elasticsearch-url elasticsearch-hosts", "list the addresses under sinks.elasticsearch.url"},
	{"direct-read-batch-size direct-read-cursors direct-read-limit direct-readers-per-col gtm-channel-size " +
		"elasticsearch-retry-seconds mongo-cursor-timeout wait-for-indices", "nothing takes its place"},
}

// advice gives our way for the settings that are not converted.
var advice = []hint{
	{"resume resume- replay", "Driftless always resumes from its checkpoint, and `driftless resnapshot` copies anew"},
	{"cluster-name", "start a second instance with the same config, and it waits as standby"},
	{"workers worker", "set partitions: N, and start each process with `driftless run --partition K`"},
	{"exit-after-direct-reads", "use `driftless run --once`"},
	{"direct-read-", "snapshot.parallelism and snapshot.rate tune the copy, and its progress is always saved"},
	{"namespace-drop-", "set on_drop: clear or keep on each mapping"},
	{"routing-namespaces", `set routing: "{{field}}" under the mapping's elasticsearch`},
	{"delete-strategy delete-index-pattern disable-delete-protection",
		"a delete always removes the document, wherever its template put it"},
	{"index-as-update", "documents are replaced whole: merge collections with $lookup under pipeline"},
	{"mapper-plugin-path", "there are no plugins: use filter, pipeline, include, exclude, rename and templates"},
	{"index-files file- max-file-size disable-file-pipeline-put",
		"GridFS content is not indexed: store the text in a field, or extract it with ingest_pipeline"},
	{"enable-patches patch-namespaces merge-patch-attribute time-machine-",
		"only the current document is kept: write the history to a collection and map that"},
	{"index-oplog-time oplog-",
		"no time is added to documents: add one with ingest_pipeline and list it in verify_ignore"},
	{"stats stats- index-stats pprof", "set http.listen for Prometheus metrics and the status page"},
	{"logs log-rotate graylog-addr debug", "logs go to standard error: set log.level and log.format"},
	{"enable-oplog mongo-oplog- mongo-config-url", "change streams need only source.uri, on a sharded cluster too"},
	{"relate-", "joins made with $lookup need no tuning"},
	{"prune-invalid-json", "NaN and infinities always become null"},
	{"fail-fast", "a refused document becomes a dead letter: see `driftless dead-letters list`"},
	{"print-config version", "use `driftless check` and `driftless version`"},
	{"gzip", "requests to other machines are always compressed"},
	{"elasticsearch-max- elasticsearch-retry elasticsearch-client-timeout elasticsearch-healthcheck- " +
		"elasticsearch-version gtm-settings post-processors enable-easy-json pipe-allow-disk",
		"batches, retries and timeouts need no tuning"},
	{"aws-connect", "set aws: {region: ...} under the sink; credentials come from the AWS SDK's default chain"},
}

func wayFor(hints []hint, setting string) string {
	setting = strings.ToLower(setting)
	for _, h := range hints {
		if slices.ContainsFunc(strings.Fields(h.settings), func(name string) bool {
			return name == setting || strings.HasSuffix(name, "-") && strings.HasPrefix(setting, name)
		}) {
			return h.way
		}
	}
	return ""
}

func isMonstache(meta toml.MetaData) bool {
	return len(meta.Undecoded()) < len(meta.Keys()) || slices.ContainsFunc(meta.Keys(), func(key toml.Key) bool {
		return wayFor(advice, key[0])+wayFor(obsolete, key[0]) != ""
	})
}

// listRest names every setting that was not read, unless it is off.
func (c *converter) listRest(meta toml.MetaData, values map[string]any) {
	for _, key := range meta.Undecoded() {
		table := strings.ToLower(key[0])
		switch way := wayFor(advice, table); {
		case table == "aws-connect" && c.in.AWS.Region != "":
		case wayFor(obsolete, table) != "":
			c.note(key[0], "obsolete in Monstache, and not converted: "+wayFor(obsolete, table))
		case wayFor(obsolete, key.String()) != "":
			c.note(key.String(), "obsolete in Monstache, and not converted: "+wayFor(obsolete, key.String()))
		case way != "" && isOff(values[key[0]]):
		case way != "":
			c.note(key[0], "not converted: "+way)
		case len(key) == 2 && slices.Contains(codeKeys, strings.ToLower(key[1])) && table != "mapping":
		case len(key) == 1:
			c.note(key.String(), "not converted: it is not a Monstache setting, so check its spelling")
		case !slices.ContainsFunc(c.notes, func(n draftNote) bool { return n.Setting == key[:1].String() }):
			c.note(key.String(),
				"not converted: it is not a setting of that table; other settings go above the first table")
		}
	}
}

// isOff reports whether a value is one that Monstache takes for "not set".
func isOff(value any) bool {
	switch v := value.(type) {
	case map[string]any:
		return !slices.ContainsFunc(slices.Collect(maps.Values(v)), func(inner any) bool { return !isOff(inner) })
	case []any:
		return len(v) == 0
	}
	return value == false || value == "" || value == int64(0)
}

// codeKeys are the keys of the tables that are reported whole.
var codeKeys = []string{"script", "path", "routing", "dot-notation", "max-depth", "match-field-type"}

// listCode names each script.
func (c *converter) listCode() {
	list := func(table string, scripts []struct{ Namespace string }, way string) {
		for _, script := range scripts {
			c.note(table, "the one for %s is not converted: "+way, cmp.Or(script.Namespace, "all collections"))
		}
	}
	list("[[script]]", c.in.Script, "pick fields with include, exclude and rename, compute them under pipeline, and "+
		"set index, id and routing with templates; until then every field is indexed")
	list("[[filter]]", c.in.Filter, "write it as a MongoDB query under filter; until then every document is indexed")
	list("[[pipeline]]", c.in.Pipeline, "put its stages under pipeline, where they see the document, not the event")
}
