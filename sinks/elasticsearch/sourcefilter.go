package elasticsearch

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"math/big"
	"regexp"
	"slices"
	"strings"

	"github.com/elastic/go-elasticsearch/v8/esapi"

	"github.com/driftless-sync/driftless/internal/sinkfacts"
)

const maxDifferingFields = 50

// sourceFilter is the part of a document that one index must give back as it was sent.
type sourceFilter struct {
	// noSource means that the index keeps no _source.
	noSource bool
	// includes and excludes match a path and all below it. Either may be nil.
	includes, excludes *regexp.Regexp
	// reencoded means that the server encodes the source anew, which rounds fractions to 64 bits.
	reencoded bool
}

// readSourceFilter asks the live index, since its _source rules may come from a template.
func (s *Sink) readSourceFilter(ctx context.Context, name string, p options) (*sourceFilter, error) {
	var reply map[string]struct {
		Settings map[string]any
		Mappings struct {
			Source struct {
				Enabled            *bool
				Includes, Excludes []string
			} `json:"_source"`
		}
	}
	if err := s.call(ctx, "read the mappings of "+name, esapi.IndicesGetRequest{
		Index: []string{sinkfacts.InPath(name)}, FlatSettings: new(true),
		FilterPath: []string{"*.mappings._source", "*.settings"},
	}, &reply); err != nil {
		return nil, err
	}
	source, all := reply[name].Mappings.Source, reply[name].Settings
	return &sourceFilter{
		noSource: source.Enabled != nil && !*source.Enabled,
		includes: pathMatcher(source.Includes),
		excludes: pathMatcher(slices.Concat(source.Excludes, p.tuning.VerifyIgnore)),
		reencoded: len(source.Includes)+len(source.Excludes) > 0 || p.fixed.IngestPipeline != "" ||
			all["index.default_pipeline"] != nil || all["index.final_pipeline"] != nil,
	}, nil
}

func pathMatcher(patterns []string) *regexp.Regexp {
	if len(patterns) == 0 {
		return nil
	}
	quoted := make([]string, len(patterns))
	for i, pattern := range patterns {
		quoted[i] = strings.ReplaceAll(regexp.QuoteMeta(strings.ToValidUTF8(pattern, "\uFFFD")), `\*`, ".*")
	}
	return regexp.MustCompile(`(?s)^(?:` + strings.Join(quoted, "|") + `)(?:\.|$)`)
}

// differences returns the dotted paths at which two documents differ.
func (f *sourceFilter) differences(wanted, stored []byte) ([]string, error) {
	if f.noSource {
		return nil, nil
	}
	var a, b object
	if err := cmp.Or(decodeExact(wanted, &a), decodeExact(stored, &b)); err != nil {
		return nil, err
	}
	if f.includes != nil || f.excludes != nil {
		f.prune("", a)
		f.prune("", b)
	}
	found := map[string]bool{}
	f.compare("", a, b, found)
	paths := slices.Sorted(maps.Keys(found))
	return paths[:min(len(paths), maxDifferingFields)], nil
}

// prune removes what is not compared, and reports whether anything is left. Containers that end up empty go too:
// servers differ in which of those they keep, and one that held only ignored fields says nothing.
func (f *sourceFilter) prune(path string, value any) (any, bool) {
	if path != "" && f.excludes != nil && f.excludes.MatchString(path) {
		return nil, false
	}
	switch v := value.(type) {
	case object:
		for key, inner := range v {
			if kept, ok := f.prune(join(path, key), inner); ok {
				v[key] = kept
			} else {
				delete(v, key)
			}
		}
		return v, len(v) > 0
	case []any:
		rest := v[:0]
		for _, inner := range v {
			if kept, ok := f.prune(path, inner); ok {
				rest = append(rest, kept)
			}
		}
		return rest, len(rest) > 0
	}
	return value, f.includes == nil || f.includes.MatchString(path)
}

func join(path, key string) string {
	if path == "" {
		return key
	}
	return path + "." + key
}

func (f *sourceFilter) compare(path string, a, b any, found map[string]bool) {
	switch a := a.(type) {
	case object:
		if b, ok := b.(object); ok {
			f.compareFields(path, a, b, found)
			return
		}
	case []any:
		if b, ok := b.([]any); ok && len(a) == len(b) {
			for i := range a {
				f.compare(path, a[i], b[i], found)
			}
			return
		}
	case json.Number:
		if b, ok := b.(json.Number); ok && f.sameNumber(a, b) {
			return
		}
	default:
		if a == b {
			return
		}
	}
	found[path] = true
}

func (f *sourceFilter) compareFields(path string, a, b object, found map[string]bool) {
	for key, inner := range a {
		if other, ok := b[key]; ok {
			f.compare(join(path, key), inner, other, found)
		} else {
			found[join(path, key)] = true
		}
	}
	for key := range b {
		if _, ok := a[key]; !ok {
			found[join(path, key)] = true
		}
	}
}

func (f *sourceFilter) sameNumber(wanted, stored json.Number) bool {
	if wanted == stored {
		return true
	}
	if f.reencoded && strings.ContainsAny(string(wanted), ".eE") {
		a, errA := wanted.Float64()
		b, errB := stored.Float64()
		if errA == nil && errB == nil {
			return a == b
		}
	}
	a, okA := new(big.Rat).SetString(string(wanted))
	b, okB := new(big.Rat).SetString(string(stored))
	return okA && okB && a.Cmp(b) == 0
}
