package harness

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"
	"go.mongodb.org/mongo-driver/v2/bson"
)

// Target says what one mapping should have put in the sinks. Set Index, KeyPrefix or both.
type Target struct {
	Collections []string // as for World.Collection
	// Stages is an aggregation pipeline in extended JSON that does the work of filter, pipeline, include, exclude and
	// rename. It must keep _id. Leave out a document that should be a dead letter with a $match.
	Stages string

	Index   string           // the name that users search; with IndexOf, a wildcard over all such names
	IndexOf func(Doc) string // for a templated index
	ID      func(Doc) string // default: the text of _id
	Routing func(Doc) string

	KeyPrefix string           // every key that starts with it is compared
	Key       func(Doc) string // what follows the prefix; default: the text of _id
	Hash      bool
	Foreign   func(key string) bool // keys with the prefix that are not this target's
}

// Items is the target of a mapping of one collection C to the index "%name%-C" and the keys "%name%:C:{{_id}}".
func Items(collection string) Target {
	return Target{
		Collections: []string{collection}, Index: "%name%-" + collection, KeyPrefix: "%name%:" + collection + ":",
	}
}

// SearchOnly returns the target without its keys.
func (t Target) SearchOnly() Target { t.KeyPrefix = ""; return t }

// RedisOnly returns the target without its index.
func (t Target) RedisOnly() Target { t.Index = ""; return t }

// Doc is a source document before any stage, as templates see it.
type Doc struct {
	Database, Collection string
	Raw                  bson.Raw
}

// Text returns the value at a dotted path as a template spells it, or "" if there is none.
func (d Doc) Text(path string) string {
	value, err := d.Raw.LookupErr(strings.Split(path, ".")...)
	if err != nil {
		return ""
	}
	return templateText(value)
}

func idText(d Doc) string { return d.Text("_id") }

// Diff lists locations, as "index/id" or a key, in order.
type Diff struct {
	Checked int      // how many locations the source calls for
	Missing []string // absent
	Stale   []string // present with other content or routing
	Extra   []string // left over, or a second copy

	reasons []string // for the stale ones
}

// Err returns nil if nothing differs, and otherwise the counts with a few examples.
func (d Diff) Err() error {
	if len(d.Missing)+len(d.Stale)+len(d.Extra) == 0 {
		return nil
	}
	some := func(list []string) []string { return list[:min(len(list), 5)] }
	return fmt.Errorf("of %d: %d missing %.200q, %d left over %.200q, %d stale %.600s", d.Checked,
		len(d.Missing), some(d.Missing), len(d.Extra), some(d.Extra), len(d.Stale), some(d.reasons))
}

// AwaitExact waits until nothing is missing, stale or left over. An index that does not exist counts as empty.
func (w *World) AwaitExact(targets ...Target) {
	w.tb.Helper()
	w.Eventually(func() error {
		diff, err := w.compare(w.tb.Context(), targets)
		return errors.Join(err, diff.Err())
	})
}

// AssertExact fails the test unless the targets are exact now, as they must be after run --once.
func (w *World) AssertExact(targets ...Target) {
	w.tb.Helper()
	w.must(w.Compare(targets...).Err())
}

// Compare reads the whole source and the whole of the targets once.
func (w *World) Compare(targets ...Target) Diff {
	w.tb.Helper()
	diff, err := w.compare(w.tb.Context(), targets)
	w.must(err)
	return diff
}

func (w *World) compare(ctx context.Context, targets []Target) (Diff, error) {
	var diff Diff
	if len(targets) == 0 {
		w.tb.Fatal("no target to compare")
	}
	for _, target := range targets {
		if len(target.Collections) == 0 || target.Index == "" && target.KeyPrefix == "" {
			w.tb.Fatal("a target needs Collections, and Index or KeyPrefix")
		}
		rows, err := w.readSource(ctx, target)
		if err == nil && target.Index != "" {
			err = w.compareIndex(ctx, target, rows, &diff)
		}
		if err == nil && target.KeyPrefix != "" {
			err = w.compareKeys(ctx, target, rows, &diff)
		}
		if err != nil {
			return Diff{}, err
		}
	}
	for _, list := range [][]string{diff.Missing, diff.Stale, diff.Extra} {
		slices.Sort(list)
	}
	return diff, nil
}

// row is one result of a target's stages.
type row struct {
	source Doc
	body   bson.Raw
}

func (w *World) readSource(ctx context.Context, target Target) ([]row, error) {
	var pipeline struct{ Stages bson.A }
	if target.Stages != "" {
		w.must(bson.UnmarshalExtJSON([]byte(`{"stages":`+w.Expand(target.Stages)+"}"), false, &pipeline))
	}
	var rows []row
	for _, name := range target.Collections {
		collection := w.Collection(name)
		aggregate := func(stages bson.A) (documents []bson.Raw, err error) {
			cursor, err := collection.Aggregate(ctx, stages)
			if err == nil {
				err = cursor.All(ctx, &documents)
			}
			return documents, err
		}
		sources, err := aggregate(bson.A{})
		bodies := sources
		if err == nil && len(pipeline.Stages) > 0 {
			bodies, err = aggregate(pipeline.Stages)
		}
		if err != nil {
			return nil, err
		}
		byID := map[string]bson.Raw{}
		for _, source := range sources {
			byID[identity(source)] = source
		}
		for _, body := range bodies {
			source, ok := byID[identity(body)]
			if !ok {
				return nil, fmt.Errorf("no document of %s has the _id of the result %.200s", name, body)
			}
			rows = append(rows, row{Doc{collection.Database().Name(), collection.Name(), source}, body})
		}
	}
	return rows, nil
}

func identity(document bson.Raw) string {
	id := document.Lookup("_id")
	return string(append([]byte{byte(id.Type)}, id.Value...))
}

// locate maps each location to its row.
func locate(rows []row, location func(Doc) string) (map[string]row, error) {
	located := make(map[string]row, len(rows))
	for _, r := range rows {
		at := location(r.source)
		if _, taken := located[at]; taken {
			return nil, fmt.Errorf("two source documents belong at %s", at)
		}
		located[at] = r
	}
	return located, nil
}

func (d *Diff) judge(location string, difference error) {
	if difference != nil {
		d.Stale, d.reasons = append(d.Stale, location), append(d.reasons, location+": "+difference.Error())
	}
}

func (w *World) compareIndex(ctx context.Context, target Target, rows []row, diff *Diff) error {
	public := w.Expand(target.Index)
	unseen, err := locate(rows, func(d Doc) string {
		index, id := public, idText(d)
		if target.IndexOf != nil {
			index = w.Expand(target.IndexOf(d))
		}
		if target.ID != nil {
			id = target.ID(d)
		}
		if id == "" || len(id) > 512 {
			id = fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(id)))
		}
		return index + "/" + id
	})
	if err != nil {
		return err
	}
	diff.Checked += len(unseen)
	hits, err := w.hits(ctx, public)
	if err != nil {
		return err
	}
	var aliases map[string][]string
	if target.IndexOf != nil {
		if aliases, err = w.aliases(ctx, public, "open"); err != nil {
			return err
		}
	}
	for _, hit := range hits {
		names := []string{public}
		if target.IndexOf != nil { // a hit names its concrete index, which users reach by one of these names
			names = append([]string{hit.Index}, aliases[hit.Index]...)
		}
		found := slices.IndexFunc(names, func(name string) bool { return unseen[name+"/"+hit.ID].body != nil })
		if found < 0 {
			diff.Extra = append(diff.Extra, names[0]+"/"+hit.ID)
			continue
		}
		at := names[found] + "/" + hit.ID
		diff.judge(at, compareHit(target, unseen[at], hit))
		delete(unseen, at)
	}
	diff.Missing = slices.AppendSeq(diff.Missing, maps.Keys(unseen))
	return nil
}

var reservedFields = []string{
	"_index", "_source", "_routing", "_version", "_seq_no", "_primary_term", "_field_names", "_ignored", "_doc_count",
	"_nested_path", "_data_stream_timestamp",
}

func compareHit(target Target, want row, hit Hit) error {
	routing := ""
	if target.Routing != nil {
		routing = target.Routing(want.source)
	}
	if hit.Routing != routing {
		return fmt.Errorf("routing is %q, want %q", hit.Routing, routing)
	}
	fields := expectFields(want.body)
	delete(fields, "_id")
	for _, name := range reservedFields {
		if value, ok := fields[name]; ok {
			fields[name+"_"] = value
			delete(fields, name)
		}
	}
	return matchJSON(fields, string(hit.Source))
}

func (w *World) compareKeys(ctx context.Context, target Target, rows []row, diff *Diff) error {
	prefix, rest := w.Expand(target.KeyPrefix), target.Key
	if rest == nil {
		rest = idText
	}
	unseen, err := locate(rows, func(d Doc) string { return prefix + rest(d) })
	if err != nil {
		return err
	}
	diff.Checked += len(unseen)
	keys, err := w.scan(ctx, prefixPattern(prefix))
	if err != nil {
		return err
	}
	if target.Foreign != nil {
		keys = slices.DeleteFunc(keys, target.Foreign)
	}
	for some := range slices.Chunk(keys, 1000) {
		pipe := w.Redis.Pipeline()
		for _, key := range some {
			if target.Hash {
				pipe.HGetAll(ctx, key)
			} else {
				pipe.Get(ctx, key)
			}
		}
		replies, _ := pipe.Exec(ctx) // each reply carries its own error
		for i, key := range some {
			err := replies[i].Err()
			want, wanted := unseen[key]
			switch {
			case errors.Is(err, redis.Nil): // deleted since the scan
				continue
			case err != nil && !redis.HasErrorPrefix(err, "WRONGTYPE"):
				return err
			case !wanted:
				diff.Extra = append(diff.Extra, key)
			case err != nil:
				diff.judge(key, err)
			case target.Hash:
				diff.judge(key, matchHash(expectFields(want.body), replies[i].(*redis.MapStringStringCmd).Val()))
			default:
				diff.judge(key, matchJSON(expectFields(want.body), replies[i].(*redis.StringCmd).Val()))
			}
			delete(unseen, key)
		}
	}
	diff.Missing = slices.AppendSeq(diff.Missing, maps.Keys(unseen))
	return nil
}
