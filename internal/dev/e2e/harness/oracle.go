package harness

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
)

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
		if err == nil && target.KeyPrefix != "" && target.Sets != nil {
			err = w.compareSets(ctx, target, rows, &diff)
		} else if err == nil && target.KeyPrefix != "" {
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
			if text, _ := body.Lookup(target.Embed).StringValueOK(); text != "" {
				body = withVector(body, text)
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
