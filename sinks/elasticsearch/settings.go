package elasticsearch

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"time"

	"github.com/elastic/go-elasticsearch/v8/esapi"

	"github.com/driftless-sync/driftless/internal/sinkfacts"
	"github.com/driftless-sync/driftless/sinks"
)

// maxPathBytes keeps a list of indexes well below the server's limit of 4 kB for a request line.
const maxPathBytes = 3000

// copySettings make a copy fast, and keep it from losing writes or deletes in a way that nothing would show.
var copySettings = settings{
	"refresh_interval": "-1", "number_of_replicas": "0", "auto_expand_replicas": "false",
	"write.wait_for_active_shards": "1", "translog.durability": "request",
	"gc_deletes": fmt.Sprintf("%.0fs", sinks.DeleteMemory.Seconds()),
}

// applyCopySettings turns refreshes and replicas off for the copy. An index is created with its proper settings, and
// these are noted first: only that shows what the server's templates and defaults give it.
func (w *writer) applyCopySettings(ctx context.Context, v *view, e *generationEntry, members map[string]*index) error {
	changes := map[*index]settings{}
	for public, x := range members {
		r := e.Indexes[public]
		if r.Parked == nil {
			r.Parked = settings{"refresh_interval": x.setting("refresh_interval")}
			for name := range copySettings {
				if value := x.setting(name); value != nil && (name != "gc_deletes" || forgetsDeletesEarly(value)) {
					r.Parked[name] = value
				}
			}
		}
		change := settings{}
		for name := range r.Parked {
			change[name] = copySettings[name]
		}
		if change = x.lacks(change); len(change) > 0 && !x.isReadOnly() {
			changes[x] = change
		}
	}
	if len(changes) == 0 {
		return nil
	}
	// This also proves that the generation is not sealed.
	if err := w.writeCatalog(ctx, v.catalog); err != nil {
		return err
	}
	err := w.putSettings(ctx, changes)
	if isRejected(err) {
		// A cluster that insists on replicas only makes the copy slower.
		for _, change := range changes {
			delete(change, "number_of_replicas")
			delete(change, "auto_expand_replicas")
		}
		if err = w.putSettings(ctx, changes); isRejected(err) {
			return nil
		}
	}
	return err
}

// lacks removes from wanted the settings that the index has, and returns it.
func (x *index) lacks(wanted settings) settings {
	maps.DeleteFunc(wanted, func(name string, value any) bool { return reflect.DeepEqual(x.setting(name), value) })
	return wanted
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
		changes[x] = x.lacks(change)
		settled = settled && r.Parked == nil
		r.Parked = nil
	}
	if err := w.putSettings(ctx, changes); err != nil || settled {
		return invalidIfRejected(err)
	}
	e.Tuned = names
	return w.writeCatalog(ctx, v.catalog)
}

// setHidden hides or shows indexes. A wildcard finds an index that is shown even when no alias leads to it.
func (w *writer) setHidden(ctx context.Context, indexes []*index, hidden bool) error {
	changes := map[*index]settings{}
	for _, x := range indexes {
		changes[x] = settings{"hidden": strconv.FormatBool(hidden)}
	}
	return w.putSettings(ctx, changes)
}

// indexSetting names one setting of one index.
type indexSetting struct {
	index, name string
}

// putSettings changes the indexes of one owner, which the caller locks.
func (w *writer) putSettings(ctx context.Context, changes map[*index]settings) error {
	maps.DeleteFunc(changes, func(_ *index, change settings) bool { return len(change) == 0 })
	if len(changes) == 0 {
		return nil
	}
	return w.settingsRequests.send(changes, func(byOwner []map[*index]settings) error {
		all := map[*index]settings{}
		for _, some := range byOwner {
			maps.Copy(all, some)
		}
		return w.sendSettings(ctx, all)
	})
}

// sendSettings makes one request for many indexes with the same change. It goes through the write aliases, to be
// fenced.
func (w *writer) sendSettings(ctx context.Context, changes map[*index]settings) error {
	groups := map[string][]*index{}
	for x, change := range changes {
		if !w.reaches(x) {
			return busyf("%w", x.writeBlock())
		}
		prefixed := object{}
		for name, value := range change {
			if late, ok := w.unansweredSettings[indexSetting{x.name, name}]; ok && !reflect.DeepEqual(late, value) {
				return fmt.Errorf("%w: an earlier change of index.%s got no answer and may still be applied, "+
					"so Driftless replaces its write aliases before it makes the next", sinks.ErrFenced, name)
			}
			prefixed["index."+name] = value
		}
		body, err := json.Marshal(prefixed)
		if err != nil {
			return err
		}
		groups[string(body)] = append(groups[string(body)], x)
	}
	for body, indexes := range groups {
		var aliases []string
		for _, x := range indexes {
			aliases = append(aliases, sinkfacts.InPath(w.term.alias(x.name)))
		}
		longest := len(slices.MaxFunc(aliases, func(a, b string) int { return len(a) - len(b) }))
		for some := range slices.Chunk(aliases, maxPathBytes/(longest+1)) {
			request := esapi.IndicesPutSettingsRequest{Index: some, Body: jsonBody(json.RawMessage(body))}
			unanswered, err := w.sink.change(ctx, "change index settings", request)
			if unanswered > 0 {
				w.noteUnanswered(indexes, changes[indexes[0]])
			}
			if err != nil {
				return fencedIfGone(err)
			}
		}
	}
	return nil
}

func (w *writer) noteUnanswered(indexes []*index, change settings) {
	for _, x := range indexes {
		for name, value := range change {
			w.unansweredSettings[indexSetting{x.name, name}] = value
		}
	}
}
