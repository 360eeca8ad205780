package plan

import (
	"cmp"
	"encoding/json"
	"slices"

	"github.com/driftless-sync/driftless/internal/jsondiff"
	"github.com/driftless-sync/driftless/mapping"
)

// ChangedKeys names the keys of a config in which two definitions differ: those that call for a rebuild, and those that
// take effect in place.
func ChangedKeys(before, after mapping.Definition) (rebuilding, inPlace []string) {
	location, format := "key", "type"
	if before.Format == mapping.FormatNone || after.Format == mapping.FormatNone {
		format = "mode"
	}
	if after.Format == mapping.FormatSearch {
		location = "id"
	}
	for key, take := range map[string]func(d *mapping.Definition){
		"name":             func(d *mapping.Definition) { d.Name = after.Name },
		"collection":       func(d *mapping.Definition) { d.Collections = after.Collections },
		"except":           func(d *mapping.Definition) { d.Except = after.Except },
		"unique_ids":       func(d *mapping.Definition) { d.UniqueIDs = after.UniqueIDs },
		"on_drop":          func(d *mapping.Definition) { d.KeepOnDrop = after.KeepOnDrop },
		"on_index_deleted": func(d *mapping.Definition) { d.ForgetDeletedIndexes = after.ForgetDeletedIndexes },
		"publish":          func(d *mapping.Definition) { d.ManualPublish = after.ManualPublish },
		"max_shrink":       func(d *mapping.Definition) { d.MaxShrink = after.MaxShrink },
		"keep_previous":    func(d *mapping.Definition) { d.KeepPrevious = after.KeepPrevious },
		"filter":           func(d *mapping.Definition) { d.Filter = after.Filter },
		"pipeline":         func(d *mapping.Definition) { d.Pipeline = after.Pipeline },
		"include":          func(d *mapping.Definition) { d.Include = after.Include },
		"exclude":          func(d *mapping.Definition) { d.Exclude = after.Exclude },
		"rename":           func(d *mapping.Definition) { d.Rename = after.Rename },
		"index":            func(d *mapping.Definition) { d.Index = after.Index },
		location:           func(d *mapping.Definition) { d.Key = after.Key },
		"routing":          func(d *mapping.Definition) { d.Routing = after.Routing },
		format:             func(d *mapping.Definition) { d.Format = after.Format },
		"member":           func(d *mapping.Definition) { d.Member = after.Member },
		"value":            func(d *mapping.Definition) { d.Value = after.Value },
		"score":            func(d *mapping.Definition) { d.Score = after.Score },
		"expire_at":        func(d *mapping.Definition) { d.ExpireAt = after.ExpireAt },
		"embed":            func(d *mapping.Definition) { d.Embed = after.Embed },
	} {
		mixed := before
		switch take(&mixed); {
		case !Equivalent(before, mixed):
			rebuilding = append(rebuilding, key)
		case !before.Equal(mixed) && slices.Contains(inPlaceKeys, key):
			inPlace = append(inPlace, key)
		}
	}
	slices.Sort(rebuilding)
	slices.Sort(inPlace)
	return append(rebuilding, changedPaths(before.Options, after.Options)...),
		append(inPlace, changedPaths(before.Tuning, after.Tuning)...)
}

// inPlaceKeys leaves out those whose order or spelling can change to no effect.
var inPlaceKeys = []string{"unique_ids", "on_drop", "on_index_deleted", "publish", "max_shrink", "keep_previous"}

// keysOfOptions has those that a sink stores under another name.
var keysOfOptions = map[string]string{"hash": "type", "json": "type", "ttl_ms": "ttl"}

func changedPaths(before, after json.RawMessage) []string {
	decode := func(text json.RawMessage) any {
		if value, err := jsondiff.Decode(text); err == nil {
			return value
		}
		return map[string]any{} // no text is no options
	}
	paths := jsondiff.Compare([]any{decode(after)}, decode(before), nil).Differing
	for i, path := range paths {
		paths[i] = cmp.Or(keysOfOptions[path], path)
	}
	return paths
}
