package mapping

import (
	"bytes"
	"strconv"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// selection is include or exclude. It treats documents as $project does, except that a key such as "a.b" counts as
// the field b inside a, which is what a search server makes of it.
type selection struct {
	paths   tree // nil selects everything
	include bool
}

func compileSelection(d Definition, problems *problemList) selection {
	field, list := "exclude", d.Exclude
	if len(d.Include) > 0 {
		field, list = "include", d.Include
		if len(d.Exclude) > 0 {
			problems.add("exclude", "include and exclude cannot be used together: keep one, "+
				"or add an $unset stage to the pipeline")
		}
	}
	s := selection{paths: tree{}, include: field == "include"}
	for _, dotted := range list {
		p, err := parsePath(dotted)
		if err != nil {
			problems.add(field, "%v", err)
		} else if other := s.paths.add(p); len(other) == len(p) {
			problems.add(field, "%q is listed twice: remove one", dotted)
		} else if other != nil {
			problems.add(field, "%q and %q collide, since one lies inside the other: keep one", other, dotted)
		}
	}
	if len(s.paths) == 0 {
		return selection{}
	}
	if s.include {
		s.paths.add(idPath) // unless parts of it are listed
	}
	return s
}

// shows reports whether all of the value at p is selected.
func (s selection) shows(p path) bool {
	below, overlaps := s.paths.descend(p)
	return s.include && overlaps && below == nil || !s.include && !overlaps
}

// hides reports whether nothing of the value at p is selected.
func (s selection) hides(p path) bool {
	below, overlaps := s.paths.descend(p)
	return s.include && !overlaps || !s.include && overlaps && below == nil
}

// apply appends, as BSON, what paths select of a document or an array.
func (s selection) apply(dst []byte, v bson.RawValue, paths tree, depth int) ([]byte, error) {
	if depth > maxDepth {
		return dst, errTooDeep
	}
	rest, ok := elementsOf(v.Value)
	if !ok {
		return dst, errMalformed
	}
	dst, start := beginDocument(dst)
	var e element
	var position [20]byte
	for kept := int64(0); len(rest) > 0; {
		if rest, ok = e.read(rest); !ok {
			return dst, errMalformed
		}
		name, below, listed := e.name, paths, true
		if v.Type == bson.TypeArray {
			name = strconv.AppendInt(position[:0], kept, 10)
		} else if below, listed = paths[string(name)]; !listed && bytes.IndexByte(name, '.') >= 0 {
			below, listed = paths.descend(split(string(name)))
			// The _id that include adds by itself must not let other fields in.
			listed = listed && (!s.include || depth > 0 || !bytes.HasPrefix(name, []byte("_id.")))
		}
		switch ends := listed && below == nil; {
		case listed && !ends && isContainer(e.kind):
			var err error
			if dst, err = s.apply(appendHeader(dst, e.kind, name), e.raw(), below, depth+1); err != nil {
				return dst, err
			}
			kept++
		case ends == s.include:
			dst = append(appendHeader(dst, e.kind, name), e.value...)
			kept++
		}
	}
	return endDocument(dst, start), nil
}
