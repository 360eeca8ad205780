package mapping

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"
)

// path is a dotted field path, split at its dots.
type path []string

// maxPathParts is the depth to which MongoDB stores documents.
const maxPathParts = 180

var idPath = path{"_id"}

// split is for a path that is already checked, or that MongoDB will check.
func split(dotted string) path { return strings.Split(dotted, ".") }

func parsePath(dotted string) (path, error) {
	p := split(dotted)
	switch {
	case dotted == "":
		return nil, errors.New("a field path is empty: name a field, such as brand.name")
	case len(p) > maxPathParts:
		return nil, fmt.Errorf("a field path has more than %d parts, which no document can have", maxPathParts)
	case slices.Contains(p, ""):
		return nil, fmt.Errorf("the path %q has an empty part: put a name on both sides of each dot", dotted)
	case strings.ContainsRune(dotted, 0) || !utf8.ValidString(dotted):
		return nil, fmt.Errorf("the path %q holds a character that no field name can hold", dotted)
	}
	for i, part := range p {
		if part[0] == '$' && (i == 0 || !isDBRefField(part)) {
			return nil, fmt.Errorf("the path %q has a part that starts with $: write plain field names", dotted)
		}
	}
	return p, nil
}

func isDBRefField(name string) bool { return name == "$ref" || name == "$id" || name == "$db" }

func (p path) String() string { return strings.Join(p, ".") }

// within reports whether p is outer or lies inside it.
func (p path) within(outer path) bool {
	return len(p) >= len(outer) && slices.Equal(p[:len(outer)], outer)
}

func (p path) overlaps(q path) bool { return p.within(q) || q.within(p) }

// isPosition reports whether a part of a path could be an array position.
func isPosition(part string) bool { return part != "" && strings.Trim(part, "0123456789") == "" }

// tree is a set of paths of which none lies inside another. A nil subtree is the end of a path.
type tree map[string]tree

// treeOf leaves out the paths that lie inside another.
func treeOf(paths ...path) tree {
	t := tree{}
	for _, p := range slices.SortedFunc(slices.Values(paths), slices.Compare) {
		t.add(p)
	}
	return t
}

// add adds p, or returns the path that it collides with.
func (t tree) add(p path) (collision path) {
	for i, part := range p {
		below, known := t[part]
		if known && (below == nil || i == len(p)-1) {
			collision = slices.Clone(p[:i+1])
			for below != nil {
				collision = append(collision, slices.Min(slices.Collect(maps.Keys(below))))
				below = below[collision[len(collision)-1]]
			}
			return collision
		}
		if !known {
			if i < len(p)-1 {
				below = tree{}
			}
			t[part] = below
		}
		t = below
	}
	return nil
}

// descend returns what the tree has below p, which is nil if p lies within one of the paths, and whether p overlaps
// any.
func (t tree) descend(p path) (below tree, overlaps bool) {
	for _, part := range p {
		if below, overlaps = t[part]; below == nil {
			return nil, overlaps
		}
		t = below
	}
	return t, true
}

func dottedAll(paths []path) []string {
	all := make([]string, len(paths))
	for i, p := range paths {
		all[i] = p.String()
	}
	return all
}
