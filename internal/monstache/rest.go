package monstache

import (
	"cmp"
	"slices"
	"strings"

	"github.com/BurntSushi/toml"
)

// advice gives our way for the settings that are not converted. A name that ends in - is a prefix.
var advice = []struct{ settings, way string }{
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
	{"config-database-name", "the state is in state.database, which must not be Monstache's"},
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

func adviceFor(setting string) string {
	setting = strings.ToLower(setting)
	for _, a := range advice {
		if slices.ContainsFunc(strings.Fields(a.settings), func(name string) bool {
			return name == setting || strings.HasSuffix(name, "-") && strings.HasPrefix(setting, name)
		}) {
			return a.way
		}
	}
	return ""
}

func isMonstache(meta toml.MetaData) bool {
	return len(meta.Undecoded()) < len(meta.Keys()) ||
		slices.ContainsFunc(meta.Keys(), func(key toml.Key) bool { return adviceFor(key[0]) != "" })
}

// listRest names every setting that was not read.
func (c *converter) listRest(meta toml.MetaData) {
	for _, key := range meta.Undecoded() {
		table := strings.ToLower(key[0])
		switch way := adviceFor(table); {
		case table == "aws-connect" && c.in.AWS.Region != "":
		case way != "":
			c.note(key[0], "not converted: %s", way)
		case len(key) == 2 && slices.Contains(codeKeys, strings.ToLower(key[1])) && table != "mapping":
		case len(key) > 1:
			c.note(key.String(),
				"not converted: it is not a setting of that table; other settings go above the first table")
		default:
			c.note(key.String(), "not converted: it is not a Monstache setting, so check its spelling")
		}
	}
}

// codeKeys are the keys of the tables that listCode reports whole.
var codeKeys = []string{"script", "path", "routing", "dot-notation", "keep-src", "max-depth", "match-field-type"}

// listCode names each script and relation.
func (c *converter) listCode() {
	list := func(table string, scripts []struct{ Namespace string }, way string) {
		for _, script := range scripts {
			c.note(table, "the one for %s is not converted: %s", cmp.Or(script.Namespace, "all collections"), way)
		}
	}
	list("[[script]]", c.in.Script, "pick fields with include, exclude and rename, compute them under pipeline, and "+
		"set index, id and routing with templates; until then every field is indexed")
	list("[[filter]]", c.in.Filter, "write it as a MongoDB query under filter; until then every document is indexed")
	list("[[pipeline]]", c.in.Pipeline, "put its stages under pipeline, where they see the document, not the event")
	for _, r := range c.in.Relate {
		_, from, _ := strings.Cut(r.Namespace, ".")
		c.note("[[relate]]", "not converted: in the mapping of %s, add the pipeline stage "+
			"$lookup: {from: %s, localField: %s, foreignField: %s, as: %[2]s}, which is kept fresh within one database",
			r.WithNamespace, from, cmp.Or(r.MatchField, "_id"), cmp.Or(r.SrcField, "_id"))
	}
}
