package scaffold

import (
	"bytes"
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// page is the config being drafted.
type page struct {
	opts        Options
	database    string
	collections []*collection
	notes       []string
	// out and mappings are what the last render made.
	out      bytes.Buffer
	mappings []string
}

func (p *page) line(depth int, format string, args ...any) {
	fmt.Fprintf(&p.out, strings.Repeat("  ", depth)+format+"\n", args...)
}

func (p *page) render() []byte {
	p.out.Reset()
	p.mappings = nil
	const maxName = 40
	name := strings.Trim(notInName.ReplaceAllString(strings.ToLower(p.database), "-"), "-_")
	p.line(0, `# Written by driftless init. Delete the mappings that you do not need, then run:
#   driftless check
#   driftless run
# A value can come from the environment, as ${NAME}, or from a file, as ${file:PATH}.

# Tells this deployment apart from others that share the servers.
name: %s

source:
  uri: %s
  # Templates and joins on other fields than _id need MongoDB's pre-images. true turns them on.
  enable_images: false

# Checkpoints and dead letters are kept in this database of the source, which needs write rights.
state:
  database: driftless

# Metrics, health checks and the status page:
# http:
#   listen: 127.0.0.1:9480

sinks:`, scalar(cmp.Or(name[:min(len(name), maxName)], "default")), scalar(p.opts.URI))
	if p.opts.Search != "" {
		p.line(1, "elasticsearch: # or OpenSearch\n    url: %s", scalar(p.opts.Search))
		p.line(2, "# api_key: ${ES_API_KEY} # or username and password")
		p.line(2, "# tls: {ca_file: ca.pem} # for https with a CA of its own")
	}
	if p.opts.Redis != "" {
		p.line(1, "redis: # or Valkey\n    url: %s", scalar(p.opts.Redis))
	}
	p.line(0, `
# Each mapping can also take, for example:
#   filter: {status: active}
#   exclude: [password_hash]
#   rename: {name: title}
# Every field is synced unless it is excluded. To see the result: driftless preview NAME
mappings:`)
	taken := map[string]bool{}
	for i, c := range p.collections {
		if i > 0 {
			p.line(0, "")
		}
		short := slug(c.name)
		for n := 2; taken[short]; n++ {
			short = slug(c.name) + "-" + strconv.Itoa(n)
		}
		taken[short] = true
		p.mapping(c, short)
	}
	return bytes.Clone(p.out.Bytes())
}

func (p *page) mapping(c *collection, short string) {
	p.line(1, "- name: %s", scalar(c.name))
	p.line(2, "collection: %s", scalar(p.database+"."+c.name))
	p.line(2, "max_shrink: 50%% # a change here that loses over half of the documents waits for `driftless publish`")
	if len(c.secrets) > 0 {
		var paths []string
		for _, path := range c.secrets {
			paths = append(paths, scalar(strings.ReplaceAll(path, "${", "$${")))
		}
		p.line(2, "exclude: [%s] # by their names, these look like secrets", strings.Join(paths, ", "))
	}
	p.pipeline(c)
	id, why := "{{_id}}", ""
	if c.textIDs && c.otherIDs {
		id, why = "{{_id | typed}}", ` # ids have several types, and typed keeps 1 and "1" apart`
	}
	var places []string
	if p.opts.Search != "" {
		index := slug(p.database) + "-" + short
		places = append(places, "the index "+index)
		p.line(2, "elasticsearch:")
		p.line(3, "index: %s # the alias to search", scalar(index))
		if why != "" {
			p.line(3, "id: %s%s", scalar(id), why)
		}
		p.indexMappings(c)
	}
	if p.opts.Redis != "" {
		key := slug(p.database) + ":" + short + ":" + id
		places = append(places, "the keys "+key)
		p.line(2, "redis:")
		p.line(3, "key: %s%s", scalar(key), why)
		p.line(3, "# ttl: 24h")
	}
	p.mappings = append(p.mappings, c.name+" goes to "+strings.Join(places, " and "))
}

// pipeline renames blank keys with stages, since the paths of rename cannot spell them, and suggests joins.
func (p *page) pipeline(c *collection) {
	if len(c.renames) > 0 && p.opts.Search != "" {
		p.line(2, "pipeline: # a search server refuses a document with a blank key, so such keys get a name")
		for _, r := range c.renames {
			key := "{$literal: " + strconv.Quote(strings.ReplaceAll(r.From, "${", "$${")) + "}"
			p.line(3, "- $set: {%s: {$getField: %s}}", r.To, key)
			p.line(3, "- $replaceWith: {$unsetField: {field: %s, input: $$ROOT}}", key)
		}
	} else if len(c.joins) > 0 {
		p.line(2, "# pipeline:")
	}
	for _, j := range c.joins {
		why := scalar(j.path) + " holds ids of " + scalar(j.from)
		if slices.ContainsFunc(p.collections, func(c *collection) bool { return c.name == j.from && len(c.secrets) > 0 }) {
			why += ", whose secrets a join would bring in: exclude them here too"
		}
		p.line(2, "#   - %s # %s", j.stage(), why)
	}
}

func (p *page) indexMappings(c *collection) {
	const defaultFieldLimit = 1000
	count := c.root.count()
	var settings []string
	if 2*count > defaultFieldLimit {
		settings = append(settings, fmt.Sprint("mapping.total_fields.limit: ", 2*count))
	}
	if c.needsKNN {
		settings = append(settings, "knn: true")
	}
	if len(settings) > 0 {
		p.line(3, "settings: {%s}", strings.Join(settings, ", "))
	}
	p.line(3, "# Documents sampled: %d. The server picks a type for any other field. A change here rebuilds the index.",
		c.sampled)
	p.line(3, "mappings:")
	p.line(4, "date_detection: false # or one string that looks like a date would shut out the others")
	if count > 0 {
		p.properties(4, &c.root)
	}
}

func (p *page) properties(depth int, f *field) {
	p.line(depth, "properties:")
	for _, name := range f.names() {
		switch child, s := f.children[name], f.children[name].suggest(); {
		case s.why != "":
			p.line(depth+1, "%s: %s # %s", scalar(name), s.mapping, s.why)
		case s.mapping != "":
			p.line(depth+1, "%s: %s", scalar(name), s.mapping)
		case child.count() > 0:
			p.line(depth+1, "%s:", scalar(name))
			p.properties(depth+2, child)
		}
	}
}

var (
	notInName = regexp.MustCompile(`[^a-z0-9_-]+`)
	bare      = regexp.MustCompile(`^[A-Za-z_][\w.-]*$`)
	keyword   = regexp.MustCompile(`(?i)^(y|n|yes|no|on|off|true|false|null)$`)
)

// scalar spells text for YAML, whose escapes include all of Go's.
func scalar(text string) string {
	if bare.MatchString(text) && !keyword.MatchString(text) {
		return text
	}
	return strconv.Quote(text)
}

// slug makes a name fit for a part of an index name or a key.
func slug(name string) string {
	const maxBytes = 80
	name = strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) || r == '_' {
			return unicode.ToLower(r)
		}
		return '-'
	}, name)
	return cmp.Or(strings.Trim(strings.ToValidUTF8(name[:min(len(name), maxBytes)], ""), "-_"), "x")
}
