package check

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"go.mongodb.org/mongo-driver/v2/bson"
)

// pathSet holds the dotted paths that some documents have. Arrays add no part to a path.
type pathSet map[string]bool

func (s pathSet) addAll(prefix string, value bson.RawValue) {
	if value.Type != bson.TypeEmbeddedDocument && value.Type != bson.TypeArray {
		return
	}
	elements, _ := bson.Raw(value.Value).Elements() // The server's own document.
	for _, element := range elements {
		if value.Type == bson.TypeArray {
			s.addAll(prefix, element.Value())
			continue
		}
		path := prefix + element.Key()
		s[path] = true
		s.addAll(path+".", element.Value())
	}
}

func (s pathSet) addDocument(document bson.Raw) {
	s.addAll("", bson.RawValue{Type: bson.TypeEmbeddedDocument, Value: document})
}

// has allows for array positions in the path, and for keys that hold the rest of it after a dot.
func (s pathSet) has(path string) bool {
	parts := slices.DeleteFunc(strings.Split(path, "."), func(part string) bool {
		return strings.Trim(part, "0123456789") == ""
	})
	if s[path] || s[strings.Join(parts, ".")] {
		return true
	}
	for known := range s {
		if strings.HasPrefix(known, path+".") {
			return true
		}
	}
	return false
}

// nearest also finds a field that stands at another depth.
func (s pathSet) nearest(path string) string {
	last := func(path string) string { return path[strings.LastIndex(path, ".")+1:] }
	distances := make(map[string]int, len(s))
	for known := range s {
		a, b := strings.ToLower(path), strings.ToLower(known)
		distances[known] = min(2*levenshtein.ComputeDistance(a, b), 2*levenshtein.ComputeDistance(last(a), last(b))+1)
	}
	return slices.MinFunc(slices.Sorted(maps.Keys(s)), func(a, b string) int { return distances[a] - distances[b] })
}

// queryPaths returns the paths that a filter asks about.
func queryPaths(prefix string, value bson.RawValue, inExpression bool) (paths []string) {
	if text, ok := value.StringValueOK(); ok && inExpression && strings.LastIndex(text, "$") == 0 {
		return []string{text[1:]}
	}
	if value.Type != bson.TypeEmbeddedDocument && value.Type != bson.TypeArray {
		return nil
	}
	elements, _ := bson.Raw(value.Value).Elements() // The config has checked it.
	for _, element := range elements {
		switch key, inner := element.Key(), element.Value(); {
		case key == "$literal":
		case value.Type == bson.TypeArray, inExpression, key == "$expr", key == "$and", key == "$or", key == "$nor":
			paths = append(paths, queryPaths(prefix, inner, inExpression || key == "$expr")...)
		case !strings.HasPrefix(key, "$"):
			paths = append(paths, prefix+key)
			if condition, ok := inner.DocumentOK(); ok {
				paths = append(paths, queryPaths(prefix+key+".", condition.Lookup("$elemMatch"), false)...)
			}
		}
	}
	return paths
}

// paths warns of each path that is in none of the sampled documents. Nothing else would: a misspelt exclude lets the
// field through, and a misspelt filter or join finds nothing.
func (c *Checker) paths(t *target, setting, documents string, have pathSet, paths ...string) {
	for _, path := range paths {
		if len(have) > 0 && !have.has(path) {
			nearest := have.nearest(path)
			c.Add(Warning, topicFields, fmt.Sprintf("%s of mapping %s names %s, which no sampled %s has; the nearest field "+
				"is %s", setting, t.name, path, documents, nearest),
				fmt.Sprintf("write %s if that is meant; a field that is rare, or still to come, needs no change", nearest))
		}
	}
}
