package elasticsearch

import (
	"cmp"
	"context"
	"encoding/json"
	"math"
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/elastic/go-elasticsearch/v8/esapi"

	"github.com/driftless-sync/driftless/internal/jsondiff"
	"github.com/driftless-sync/driftless/internal/sinkfacts"
	"github.com/driftless-sync/driftless/sinks"
)

const (
	whyNoSource  = "the index keeps no _source, so only the presence of each document was checked"
	whyExcluded  = "the index leaves it out of _source"
	whyRebuilt   = "the index rebuilds _source from its fields, which loses the order and the repeats of array items"
	whyRewritten = "the index gives it back in another form"
)

// sourceFilter is the part of a document that one index must give back as it was sent.
type sourceFilter struct {
	// noSource means that the index keeps no _source, and rebuilt that it is derived or synthetic.
	noSource, rebuilt bool
	// includes, excludes and ignored match a path and all below it. Each may be nil. ignored is verify_ignore.
	includes, excludes, ignored *regexp.Regexp
	// reencoded means that the server encodes the source anew, which rounds fractions to 64 bits.
	reencoded bool
	// fields has the index's mapping by dotted path, and vectors the relative error with which it returns each vector.
	fields  map[string]fieldMapping
	vectors map[string]float64
}

type fieldMapping struct {
	Type        string
	ElementType string `json:"element_type"`
	// Each of these makes a rebuilt value differ from the one that was sent.
	Format, Normalizer any
	NullValue          any `json:"null_value"`
	IgnoreAbove        any `json:"ignore_above"`

	Properties map[string]fieldMapping
}

// readSourceFilter asks the live index, since its _source rules may come from a template.
func (s *Sink) readSourceFilter(ctx context.Context, name string, p options) (*sourceFilter, error) {
	var reply map[string]struct {
		Settings map[string]any
		Mappings struct {
			Properties map[string]fieldMapping
			Source     struct {
				Enabled            *bool
				Mode               string
				Includes, Excludes []string
			} `json:"_source"`
		}
	}
	if err := s.call(ctx, "read the mappings of "+name, esapi.IndicesGetRequest{
		Index: []string{sinkfacts.InPath(name)}, FlatSettings: new(true),
		FilterPath: []string{"*.mappings._source", "*.mappings.properties", "*.settings"},
	}, &reply); err != nil {
		return nil, err
	}
	source, all := reply[name].Mappings.Source, reply[name].Settings
	mode, _ := all["index.mapping.source.mode"].(string)
	mode = strings.ToLower(cmp.Or(mode, source.Mode))
	f := &sourceFilter{
		noSource: source.Enabled != nil && !*source.Enabled || mode == "disabled",
		rebuilt: mode == "synthetic" || all["index.derived_source.enabled"] == "true" ||
			mode == "" && (all["index.mode"] == "logsdb" || all["index.mode"] == "time_series"),
		includes: pathMatcher(source.Includes), excludes: pathMatcher(source.Excludes),
		ignored: pathMatcher(p.tuning.VerifyIgnore),
		fields:  map[string]fieldMapping{}, vectors: map[string]float64{},
	}
	f.learn("", reply[name].Mappings.Properties)
	f.reencoded = len(source.Includes)+len(source.Excludes)+len(f.vectors) > 0 || p.fixed.IngestPipeline != "" ||
		all["index.default_pipeline"] != nil || all["index.final_pipeline"] != nil
	return f, nil
}

func (f *sourceFilter) learn(parent string, properties map[string]fieldMapping) {
	for name, field := range properties {
		path := jsondiff.Join(parent, name)
		f.fields[path] = field
		f.learn(path, field.Properties)
		switch {
		case field.Type == "sparse_vector", field.ElementType == "bfloat16":
			f.vectors[path] = 1.0 / (1 << 7)
		case field.Type == "dense_vector", field.Type == "rank_vectors", field.Type == "knn_vector":
			// A few steps of a 32-bit float: for cosine similarity the server scales the vector down and up again.
			f.vectors[path] = 1.0 / (1 << 20)
		}
	}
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

func matches(paths *regexp.Regexp, path string) bool {
	return paths != nil && path != "" && paths.MatchString(path)
}

// differences returns the dotted paths at which a stored document differs from the right ones.
func (f *sourceFilter) differences(right [][]byte, stored []byte, unseen sinks.Unseen) ([]string, error) {
	// rewritten holds the paths at which equal values prove that all is well, and others prove nothing.
	rewritten := map[string]bool{}
	var documents []any
	for _, text := range append([][]byte{stored}, right...) {
		document, err := jsondiff.Decode(text)
		if err != nil {
			return nil, err
		}
		if f.includes != nil || f.excludes != nil || f.ignored != nil || len(f.vectors) > 0 {
			f.prune("", document, unseen, rewritten)
		}
		if f.rebuilt {
			unseen.Add(whyRebuilt, "")
			flat := object{}
			f.flatten("", document, flat, rewritten)
			document = flat
		}
		documents = append(documents, document)
	}
	found := jsondiff.Compare(documents[1:], documents[0], f.sameNumber)
	unseen.Add(jsondiff.WhyUndecided, found.Undecided...)
	return slices.DeleteFunc(found.Differing, func(path string) bool {
		if rewritten[path] {
			unseen.Add(whyRewritten, path)
		}
		return rewritten[path]
	}), nil
}

// prune removes what is not compared, and reports whether anything is left. Containers that end up empty go too:
// servers differ in which of those they keep, and one that held only ignored fields says nothing.
func (f *sourceFilter) prune(path string, value any, unseen sinks.Unseen, rewritten map[string]bool) (any, bool) {
	if matches(f.ignored, path) || path == "_inference_fields" { // the server adds those for semantic_text
		return nil, false
	}
	if matches(f.excludes, path) {
		unseen.Add(whyExcluded, path)
		return nil, false
	}
	switch v := value.(type) {
	case object:
		for key, inner := range v {
			if kept, ok := f.prune(jsondiff.Join(path, key), inner, unseen, rewritten); ok {
				v[key] = kept
			} else {
				delete(v, key)
			}
		}
		return v, len(v) > 0
	case []any:
		rest := v[:0]
		for _, inner := range v {
			if kept, ok := f.prune(path, inner, unseen, rewritten); ok {
				rest = append(rest, kept)
			}
		}
		return rest, len(rest) > 0
	case string:
		if f.vectors[path] > 0 { // hex or base64, which comes back as numbers
			rewritten[path] = true
		}
	}
	if f.includes != nil && !matches(f.includes, path) {
		unseen.Add(whyExcluded, path)
		return nil, false
	}
	return value, value != nil || f.vectors[path] == 0
}

// flatten reduces a document to what a rebuilt _source keeps of it: the set of values at each path.
func (f *sourceFilter) flatten(path string, value any, flat object, rewritten map[string]bool) {
	switch v := value.(type) {
	case nil:
	case object:
		for key, inner := range v {
			f.flatten(jsondiff.Join(path, key), inner, flat, rewritten)
		}
	case []any:
		for _, inner := range v {
			f.flatten(path, inner, flat, rewritten)
		}
	default:
		text, known := f.fields[path].indexed(value)
		rewritten[path] = rewritten[path] || !known
		set, _ := flat[path].([]any)
		at, found := slices.BinarySearchFunc(set, text, func(a any, b string) int { return cmp.Compare(a.(string), b) })
		if !found {
			flat[path] = slices.Insert(set, at, any(text))
		}
	}
}

// indexed spells a value as the field holds it. It reports false if it does not know what the field makes of it.
func (m fieldMapping) indexed(value any) (text string, known bool) {
	plain := m.Format == nil && m.Normalizer == nil && m.NullValue == nil && m.IgnoreAbove == nil
	switch v := value.(type) {
	case bool:
		return strconv.FormatBool(v), plain && m.Type == "boolean"
	case json.Number:
		if bits := map[string]int{"float": 32, "double": 64}[m.Type]; bits > 0 {
			number, err := strconv.ParseFloat(v.String(), bits)
			return strconv.FormatFloat(number, 'g', -1, bits), plain && err == nil
		}
		_, err := v.Int64()
		return v.String(), plain && err == nil && slices.Contains([]string{"long", "integer", "short", "byte"}, m.Type)
	}
	text, _ = value.(string)
	if moment, err := time.Parse(time.RFC3339, text); err == nil && m.Type == "date" {
		return strconv.FormatInt(moment.UnixMilli(), 10), plain
	}
	return text, plain && (m.Type == "keyword" || m.Type == "text")
}

func (f *sourceFilter) sameNumber(path string, wanted, stored json.Number) bool {
	// The weights of a sparse vector stand under its tokens.
	tolerance := f.vectors[path]
	for ; tolerance == 0 && strings.Contains(path, "."); tolerance = f.vectors[path] {
		path = path[:strings.LastIndexByte(path, '.')]
	}
	if tolerance > 0 || f.reencoded && strings.ContainsAny(string(wanted), ".eE") {
		a, errA := wanted.Float64()
		b, errB := stored.Float64()
		if errA == nil && errB == nil {
			return math.Abs(a-b) <= tolerance*math.Abs(a) || tolerance > 0 && float32(a) == float32(b)
		}
	}
	a, okA := new(big.Rat).SetString(string(wanted))
	b, okB := new(big.Rat).SetString(string(stored))
	return okA && okB && a.Cmp(b) == 0
}
