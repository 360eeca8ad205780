package elasticsearch

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/elastic/go-elasticsearch/v8/esapi"

	"github.com/driftless-sync/driftless/internal/sinkfacts"
	"github.com/driftless-sync/driftless/sinks"
)

// maxPathBytes keeps a list of indexes well below the server's limit of 4 kB for a request line.
const maxPathBytes = 3000

// applyCopySettings turns refreshes and replicas off for the copy. An index is created with its proper settings, and
// these are noted first: only that shows what the server's templates and defaults give it.
func (w *writer) applyCopySettings(ctx context.Context, v *view, e *generationEntry, members map[string]*index) error {
	changes := map[*index]settings{}
	for public, x := range members {
		r := e.Indexes[public]
		if r.Parked != nil {
			continue
		}
		changes[x] = settings{"refresh_interval": "-1", "number_of_replicas": "0"}
		for name, off := range (settings{"auto_expand_replicas": "false", "write.wait_for_active_shards": "1"}) {
			if x.setting(name) != nil {
				changes[x][name] = off
			}
		}
		if forgetsDeletesEarly(x.setting("gc_deletes")) {
			changes[x]["gc_deletes"] = fmt.Sprintf("%.0fs", sinks.DeleteMemory.Seconds())
		}
		r.Parked = settings{}
		for name := range changes[x] {
			r.Parked[name] = x.setting(name)
		}
	}
	if len(changes) == 0 {
		return nil
	}
	if err := w.writeCatalog(ctx, v.catalog); err != nil {
		return err
	}
	// A cluster that insists on replicas only makes the copy slower.
	if err := w.putSettings(ctx, changes); kindOf(err) != kindRejected && kindOf(err) != kindMalformed {
		return err
	}
	return nil
}

// forgetsDeletesEarly reports whether a value of gc_deletes is too short while a copy races the tail. Once a generation
// is published only the tail writes to it, in order, and any value will do.
func forgetsDeletesEarly(value any) bool {
	text, _ := value.(string)
	memory, err := time.ParseDuration(text)
	return text == "-1" || err == nil && memory < sinks.DeleteMemory
}

// applyFinalSettings undoes the copy settings and applies the mapping's dynamic ones. Each change is in the catalog
// before it is made, and leaves it after, so a setting that the mapping does not name stays as people set it later.
func (w *writer) applyFinalSettings(
	ctx context.Context, v *view, e *generationEntry, members map[string]*index, wanted settings,
) error {
	names := slices.Sorted(maps.Keys(wanted))
	allNames := slices.Compact(slices.Sorted(slices.Values(slices.Concat(names, e.Tuned))))
	if !e.Sealed || !slices.Equal(allNames, e.Tuned) {
		e.Sealed, e.Tuned = true, allNames
		if err := w.writeCatalog(ctx, v.catalog); err != nil {
			return err
		}
	}
	changes := map[*index]settings{}
	settled := slices.Equal(allNames, names)
	for public, x := range members {
		r := e.Indexes[public]
		change := settings{}
		maps.Copy(change, r.Parked)
		for _, name := range allNames {
			change[name] = wanted[name]
		}
		maps.DeleteFunc(change, func(name string, value any) bool { return reflect.DeepEqual(x.setting(name), value) })
		if len(change) > 0 {
			changes[x] = change
		}
		settled = settled && r.Parked == nil
		r.Parked = nil
	}
	if err := w.putSettings(ctx, changes); err != nil || settled {
		return invalidIfRejected(err)
	}
	e.Tuned = names
	return w.writeCatalog(ctx, v.catalog)
}

// putSettings sends one request for many indexes with the same change. It goes through the write aliases, to be fenced.
func (w *writer) putSettings(ctx context.Context, changes map[*index]settings) error {
	groups := map[string][]string{}
	for x, change := range changes {
		prefixed := object{}
		for name, value := range change {
			prefixed["index."+name] = value
		}
		body, err := json.Marshal(prefixed)
		if err != nil {
			return err
		}
		groups[string(body)] = append(groups[string(body)], sinkfacts.InPath(w.term.alias(x.name)))
	}
	for body, aliases := range groups {
		longest := len(slices.MaxFunc(aliases, func(a, b string) int { return len(a) - len(b) }))
		for some := range slices.Chunk(aliases, maxPathBytes/(longest+1)) {
			request := esapi.IndicesPutSettingsRequest{Index: some, Body: jsonBody(json.RawMessage(body))}
			if err := w.sink.change(ctx, "change index settings", request); err != nil {
				return fencedIfGone(err)
			}
		}
	}
	return nil
}
