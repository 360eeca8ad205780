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
// collections, nor the temporary ones that it makes for $out and the like.
func (m *Mapping) Matches(ns Namespace) bool {
	for _, p := range m.patterns {
		if glob.Match(p.DB, ns.DB) && glob.Match(p.Collection, ns.Collection) &&
			(!glob.IsWild(p.DB) || !isServerDatabase(ns.DB)) &&
			(!glob.IsWild(p.Collection) || !isServerCollection(ns.Collection)) {
			return true
		}
	}
	return false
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
