package monstache

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// relation is a [[relate]]. When a document of Namespace changes, Monstache indexes those of WithNamespace that match
// it, and the changed one itself only with KeepSrc.
type relation struct {
	Namespace     string
	WithNamespace string `toml:"with-namespace"`
	SrcField      string `toml:"src-field"`
	MatchField    string `toml:"match-field"`
	KeepSrc       bool   `toml:"keep-src"`
}

// findViews returns the collection behind each namespace that looks like a view. The file does not say which are views,
// but Monstache's way to follow one is to relate its collection to it by _id.
func (c *converter) findViews() map[string]string {
	views := map[string]string{}
	for _, r := range c.in.Relate {
		view := r.WithNamespace
		database, _, _ := strings.Cut(view, ".")
		byID := cmp.Or(r.SrcField, "_id") == "_id" && cmp.Or(r.MatchField, "_id") == "_id"
		// A view has no changes of its own.
		changes := slices.Contains(c.in.Streams, view) ||
			slices.ContainsFunc(c.in.Relate, func(other relation) bool { return other.Namespace == view })
		// With keep-src, two collections that share their ids are as likely.
		unwatched := len(c.in.Streams) > 0 && !(scope{patterns: asPatterns(c.in.Streams)}).holds(view)
		if byID && !changes && (!r.KeepSrc || unwatched) && strings.HasPrefix(r.Namespace, database+".") &&
			(views[view] == "" || strings.HasPrefix(view, r.Namespace)) {
			views[view] = r.Namespace
		}
	}
	return views
}

// onlyRelated reports whether Monstache uses a collection's changes only to index other documents.
func (c *converter) onlyRelated(namespace string) (only bool) {
	for _, r := range c.in.Relate {
		if r.Namespace == namespace && r.KeepSrc {
			return false
		}
		only = only || r.Namespace == namespace
	}
	return only
}

// listJoins gives the $lookup for each relation that no mapping stands for.
func (c *converter) listJoins() {
	for _, r := range c.in.Relate {
		if c.views[r.WithNamespace] == r.Namespace {
			continue
		}
		_, from, _ := strings.Cut(r.Namespace, ".")
		c.note("[[relate]]", "not converted: unless a view's pipeline has the join, add %s under pipeline, "+
			"where a join within one database is kept fresh",
			fmt.Sprintf("$lookup: {from: %s, localField: %s, foreignField: %s, as: %[1]s} for %[4]s",
				from, cmp.Or(r.MatchField, "_id"), cmp.Or(r.SrcField, "_id"),
				cmp.Or(c.views[r.WithNamespace], r.WithNamespace)))
	}
}
