package harness

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
)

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
	"_nested_path", "_data_stream_timestamp", "_feature", "_tier", "_tsid", "_ts_routing_hash", "_index_mode",
	"_ignored_source",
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
