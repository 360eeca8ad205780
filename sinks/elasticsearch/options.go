package elasticsearch

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/sinks"
)

const defaultMaxIndexes = 1000

// Options is what a mapping asks of the search server. The zero value means the server's defaults.
type Options struct {
	// Settings and Mappings are JSON objects, as the create index API takes them.
	Settings, Mappings json.RawMessage
	// MaxIndexes caps the indexes of a templated name. Zero means 1000.
	MaxIndexes int
	// IngestPipeline names a pipeline that every document passes through.
	IngestPipeline string
	// VerifyIgnore holds the dotted paths that Compare leaves out. A * matches any run of characters.
	VerifyIgnore []string
}

// settings holds index settings by their flat names, without "index.". Every scalar is a string, as on the server.
type settings map[string]any

// fixed is the stored form of Definition.Options.
type fixed struct {
	Settings       settings       `json:"settings,omitempty"`
	Mappings       map[string]any `json:"mappings,omitempty"`
	IngestPipeline string         `json:"ingest_pipeline,omitempty"`
}

// tunable is the stored form of Definition.Tuning.
type tunable struct {
	Settings     settings `json:"settings,omitempty"`
	MaxIndexes   int      `json:"max_indexes,omitempty"`
	VerifyIgnore []string `json:"verify_ignore,omitempty"`
}

// dynamicSettings lists the settings that are changed in place; one that ends in "." or "_" is a prefix. Any other
// setting costs a rebuild, which is always safe. default_pipeline and final_pipeline are left out on purpose: they
// change the documents.
var dynamicSettings = []string{
	"allocation.max_retries", "analyze.max_token_count", "auto_expand_replicas", "gc_deletes",
	"highlight.max_analyzed_offset", "indexing.slowlog.", "knn.algo_param.ef_search", "lifecycle.name",
	"mapping.depth.limit", "mapping.field_name_length.limit", "mapping.nested_fields.limit",
	"mapping.nested_objects.limit", "mapping.total_fields.limit", "max_", "merge.policy.", "merge.scheduler.",
	"number_of_replicas", "number_of_search_replicas", "priority", "query.default_field", "refresh_interval",
	"requests.cache.enable", "routing.allocation.enable", "routing.allocation.exclude.", "routing.allocation.include.",
	"routing.allocation.require.", "routing.allocation.total_shards_per_node", "routing.rebalance.enable",
	"search.concurrent_segment_search.", "search.default_pipeline", "search.idle.after", "search.slowlog.",
	"translog.durability", "translog.flush_threshold_size", "translog.sync_interval",
	"unassigned.node_left.delayed_timeout", "write.wait_for_active_shards",
}

func isDynamic(name string) bool {
	return slices.ContainsFunc(dynamicSettings, func(known string) bool {
		isPrefix := strings.HasSuffix(known, ".") || strings.HasSuffix(known, "_")
		return name == known || isPrefix && strings.HasPrefix(name, known)
	})
}

// Encode returns the values for Options and Tuning in a [mapping.Definition]; one that holds only defaults is nil.
// Settings that mean the same encode the same: flat or nested, with or without "index.", 1 or "1".
func (o Options) Encode() (options, tuning json.RawMessage, err error) {
	f := fixed{Settings: settings{}, IngestPipeline: o.IngestPipeline}
	t := tunable{Settings: settings{}, VerifyIgnore: slices.Compact(slices.Sorted(slices.Values(o.VerifyIgnore)))}
	if o.MaxIndexes < 0 {
		return nil, nil, errors.New("max_indexes must be at least 1")
	}
	if o.MaxIndexes != defaultMaxIndexes {
		t.MaxIndexes = o.MaxIndexes
	}
	if err := decodeExact(o.Mappings, &f.Mappings); err != nil {
		return nil, nil, fmt.Errorf("mappings must be an object: %w", err)
	}
	if meta, given := f.Mappings["_meta"]; given {
		if fields, ok := meta.(map[string]any); !ok || fields[markerKey] != nil {
			return nil, nil, fmt.Errorf("mappings._meta must be an object without the key %q", markerKey)
		}
	}
	var nested map[string]any
	if err := decodeExact(o.Settings, &nested); err != nil {
		return nil, nil, fmt.Errorf("settings must be an object: %w", err)
	}
	all := settings{}
	if err := all.flatten("", nested); err != nil {
		return nil, nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if err := checkSetting(name); err != nil {
			return nil, nil, err
		}
		if isDynamic(name) {
			t.Settings[name] = all[name]
		} else {
			f.Settings[name] = all[name]
		}
	}
	if options, err = encodeUnlessEmpty(f); err != nil {
		return nil, nil, err
	}
	tuning, err = encodeUnlessEmpty(t)
	return options, tuning, err
}

func (s settings) flatten(prefix string, nested map[string]any) error {
	for key, value := range nested {
		if inner, ok := value.(map[string]any); ok {
			if err := s.flatten(prefix+key+".", inner); err != nil {
				return err
			}
			continue
		}
		name := strings.TrimPrefix(prefix+key, "index.")
		if _, twice := s[name]; twice {
			return fmt.Errorf("setting %q is given twice: keep one spelling", name)
		}
		if value != nil {
			s[name] = asText(value)
		}
	}
	return nil
}

func asText(value any) any {
	switch v := value.(type) {
	case json.Number:
		return v.String()
	case bool:
		return strconv.FormatBool(v)
	case []any:
		for i := range v {
			v[i] = asText(v[i])
		}
	}
	return value
}

// checkSetting refuses the settings that would break a guarantee of the sink.
func checkSetting(name string) error {
	switch {
	case name == "hidden":
		return errors.New(`remove the setting "hidden": Driftless hides each index until it is published`)
	case strings.HasPrefix(name, "blocks."):
		return fmt.Errorf("remove the setting %q: a blocked index cannot be kept current", name)
	}
	return nil
}

func encodeUnlessEmpty(v any) (json.RawMessage, error) {
	text, err := json.Marshal(v)
	if err != nil || string(text) == "{}" {
		return nil, err
	}
	return text, nil
}

// decodeExact keeps every digit of a number, and reads no text as no value.
func decodeExact(text []byte, into any) error {
	if len(text) == 0 {
		return nil
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	return decoder.Decode(into)
}

// options is a definition's Options and Tuning, decoded.
type options struct {
	fixed  fixed
	tuning tunable
}

func decodeOptions(definition mapping.Definition) (options, error) {
	var p options
	if err := cmp.Or(decodeExact(definition.Options, &p.fixed), decodeExact(definition.Tuning, &p.tuning)); err != nil {
		return p, fmt.Errorf("%w: its search options cannot be read: %w", sinks.ErrInvalid, err)
	}
	p.tuning.MaxIndexes = cmp.Or(p.tuning.MaxIndexes, defaultMaxIndexes)
	return p, nil
}
