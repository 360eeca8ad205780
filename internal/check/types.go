package check

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/driftless-sync/driftless/internal/braces"
	"github.com/driftless-sync/driftless/internal/sinkfacts"
)

// fields is an index mapping, or one field of it.
type fields struct {
	Type             string
	Properties       map[string]fields
	Dynamic, Enabled any
	Dims, Dimension  any
	DynamicTemplates any `json:"dynamic_templates"`
	IgnoreMalformed  any `json:"ignore_malformed"`
}

// typeOf returns the type at a dotted path. Where there is none, guessed says that the first value would decide.
func (f fields) typeOf(path string) (kind string, guessed bool) {
	if field, ok := f.Properties[path]; ok {
		return field.Type, false
	}
	open := f.DynamicTemplates == nil && (f.Dynamic == nil || fmt.Sprint(f.Dynamic) == "true") &&
		fmt.Sprint(f.Enabled) != "false" && (f.Type == "" || f.Type == "object" || f.Type == "nested")
	for name, field := range f.Properties {
		if rest, ok := strings.CutPrefix(path, name+"."); ok {
			if kind, guessed = field.typeOf(rest); kind != "" || !guessed {
				return kind, false
			}
		}
	}
	return "", open
}

func isInteger(kind string) bool {
	return slices.Contains([]string{"byte", "short", "integer", "long", "unsigned_long"}, kind)
}

// numbers records, by dotted path, which fields hold an integer and which a value with a fraction.
type numbers struct{ whole, fractional map[string]bool }

func (n numbers) see(path string, value any) {
	switch v := value.(type) {
	case map[string]any:
		for name, inner := range v {
			n.see(strings.TrimPrefix(path+"."+name, "."), inner)
		}
	case []any:
		for _, item := range v {
			n.see(path, item)
		}
	case json.Number:
		if !strings.ContainsAny(v.String(), ".eE") {
			n.whole[path] = true
		} else if f, err := v.Float64(); err == nil && f != math.Trunc(f) {
			n.fractional[path] = true
		}
	}
}

// types finds fractions that an integer field drops. The server takes them without a word and keeps them in _source,
// so verify cannot see it: only ranges, sorts and sums are wrong.
func (c *Checker) types(ctx context.Context, t *target, configured fields, templated bool) error {
	seen := numbers{map[string]bool{}, map[string]bool{}}
	for _, sample := range t.samples {
		decoder := json.NewDecoder(bytes.NewReader(sample.body))
		decoder.UseNumber()
		var body any
		if err := decoder.Decode(&body); err != nil {
			return err
		}
		seen.see("", body)
	}
	if len(seen.fractional) == 0 {
		return nil
	}
	var live map[string]struct{ Mappings fields }
	pattern := braces.Replace(t.Definition().Index, func(braces.Piece) string { return "*" })
	err := c.askSearch(ctx, "/"+sinkfacts.InPath(pattern+c.infix()+"*")+"/_mapping?expand_wildcards=all", "", &live)
	if err != nil && !errors.Is(err, forbidden) {
		return err
	}
	for _, path := range slices.Sorted(maps.Keys(seen.fractional)) {
		kind, guessed := configured.typeOf(path)
		// A type in the config wins, since it rebuilds an index that has another.
		for _, name := range slices.Sorted(maps.Keys(live)) {
			if actual, _ := live[name].Mappings.typeOf(path); actual != "" && (kind == "" || guessed && isInteger(actual)) {
				kind = actual
			}
		}
		fix := fmt.Sprintf("set %s: {type: double} under the mapping's elasticsearch.mappings.properties; "+
			"the next start rebuilds the index", literal(path))
		switch {
		case isInteger(kind):
			c.Add(Warning, topicTypes, fmt.Sprintf("%s of mapping %s has fractions, which its index type %s drops in "+
				"ranges, sorts and sums", path, t.name, kind), fix)
		case kind == "" && guessed && !templated && seen.whole[path]:
			c.Add(Warning, topicTypes, fmt.Sprintf("%s of mapping %s has both integers and fractions, and no type: if an "+
				"integer is indexed first, ranges, sorts and sums lose the fractions", path, t.name), fix)
		}
	}
	return nil
}
