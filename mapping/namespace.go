package mapping

import (
	"slices"
	"strings"

	"github.com/driftless-sync/driftless/internal/glob"
)

// Namespace names one collection.
type Namespace struct {
	DB         string `bson:"db"`
	Collection string `bson:"coll"`
}

func (n Namespace) String() string { return n.DB + "." + n.Collection }

// Patterns returns the parsed Collections. Either part of each may hold *.
func (m *Mapping) Patterns() []Namespace { return slices.Clone(m.patterns) }

// Matches reports whether the mapping reads a collection. A wildcard never matches MongoDB's own databases and
// collections, nor the temporary ones that it makes for $out and the like, nor what the definition Excepts.
func (m *Mapping) Matches(ns Namespace) bool {
	for _, p := range m.patterns {
		if glob.Match(p.DB, ns.DB) && glob.Match(p.Collection, ns.Collection) &&
			(!glob.IsWild(p.DB) || !isServerDatabase(ns.DB)) &&
			(!glob.IsWild(p.Collection) || !isServerCollection(ns.Collection)) &&
			(!glob.IsWild(p.DB) && !glob.IsWild(p.Collection) || !m.def.Excepts(ns)) {
			return true
		}
	}
	return false
}

// Excepts reports whether Except keeps the wildcards from a collection. If ns holds a *, that must be so for all that
// it matches.
func (d Definition) Excepts(ns Namespace) bool {
	return slices.ContainsFunc(d.Except, func(text string) bool {
		db, collection, _ := strings.Cut(text, ".")
		return glob.Match(db, ns.DB) && glob.Match(collection, ns.Collection)
	})
}

func vetExcept(d Definition, problems *problemList) {
	for _, text := range d.Except {
		if db, collection, _ := strings.Cut(text, "."); db == "" || collection == "" {
			problems.add("except", "%q lacks a part: write database.collection, such as shop.tmp_*", text)
		} else if slices.Contains(d.Collections, text) {
			problems.add("except", "%q is also under collection: remove it from one of the two", text)
		}
	}
}

func isServerDatabase(name string) bool {
	return name == "admin" || name == "config" || name == "local"
}

var serverCollections = []string{
	"system.*", "enxcol_.*", "tmp.agg_out.*", "tmp.mr.*", "tmp.mrs.*",
	"tmp*.renameCollection*", "tmp*.rename", "tmp*.convertToCapped.*", "tmp*.create",
}

func isServerCollection(name string) bool {
	return slices.ContainsFunc(serverCollections, func(pattern string) bool { return glob.Match(pattern, name) })
}

func compilePatterns(collections []string, problems *problemList) (patterns []Namespace) {
	if len(collections) == 0 {
		problems.add("collection", "no collection is named: write database.collection, such as shop.products")
	}
	for _, text := range collections {
		db, collection, _ := strings.Cut(text, ".")
		ns := Namespace{DB: db, Collection: collection}
		switch {
		case db == "" || collection == "":
			problems.add("collection", "%q lacks a part: write database.collection, such as shop.products", text)
		case strings.ContainsAny(db, "/\\ \"$\x00") || strings.ContainsAny(collection, "$\x00"):
			problems.add("collection", "%q holds a character that MongoDB does not allow in that name", text)
		case isServerDatabase(db) || strings.HasPrefix(collection, "system."):
			problems.add("collection", "%q belongs to MongoDB, which reports no changes for it: "+
				"name a collection of your own", text)
		case !slices.Contains(patterns, ns):
			patterns = append(patterns, ns)
		}
	}
	return patterns
}
