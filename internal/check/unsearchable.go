package check

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/driftless-sync/driftless/internal/braces"
	"github.com/driftless-sync/driftless/internal/sinkfacts"
)

// blankKeys finds top-level keys for which a search server refuses the whole document, whatever the index's mappings.
func (c *Checker) blankKeys(t *target) {
	isBlank := func(part string) bool { return strings.TrimSpace(part) == "" }
	for _, sample := range t.samples {
		var body map[string]json.RawMessage
		_ = json.Unmarshal(sample.body, &body) // A body is an object.
		for _, key := range slices.Sorted(maps.Keys(body)) {
			if !slices.ContainsFunc(strings.Split(strings.TrimRight(key, "."), "."), isBlank) {
				continue
			}
			c.Add(Warning, topicTypes, fmt.Sprintf("documents of mapping %s have the top-level key %s, which is blank "+
				"or has a blank part, so they become dead letters", t.name, literal(key)),
				"add the pipeline stage $replaceWith: {$unsetField: {field: {$literal: "+literal(key)+"}, input: $$ROOT}}")
			return
		}
	}
}

// malformed counts the documents whose value the server skipped because of ignore_malformed. They are whole in _source,
// so verify cannot see that no query on the field finds them.
func (c *Checker) malformed(ctx context.Context, t *target, configured fields) error {
	pattern := braces.Replace(t.Definition().Index, func(braces.Piece) string { return "*" })
	for _, path := range configured.ignoringMalformed("") {
		var reply struct{ Count int }
		err := c.askSearch(ctx, "/"+sinkfacts.InPath(pattern+c.infix()+"*")+"/_count?expand_wildcards=open,hidden",
			`{"query": {"term": {"_ignored": `+literal(path)+`}}}`, &reply)
		if err != nil && !errors.Is(err, forbidden) {
			return err
		}
		if reply.Count > 0 {
			c.Add(Warning, topicTypes, fmt.Sprintf("no query on %s finds %d of the documents of mapping %s, since "+
				"ignore_malformed skipped their values", path, reply.Count, t.name),
				fmt.Sprintf(`search for {"term": {"_ignored": %s}} and correct them in MongoDB or under pipeline, or `+
					"remove ignore_malformed to get dead letters with the server's reasons", literal(path)))
		}
	}
	return nil
}

func (f fields) ignoringMalformed(prefix string) (paths []string) {
	for _, name := range slices.Sorted(maps.Keys(f.Properties)) {
		field := f.Properties[name]
		if fmt.Sprint(field.IgnoreMalformed) == "true" {
			paths = append(paths, prefix+name)
		}
		paths = append(paths, field.ignoringMalformed(prefix+name+".")...)
	}
	return paths
}
