package mapping

import (
	"strconv"
	"sync"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// AppendBody appends the JSON body of doc, which is the source document or the pipeline's output. It applies include or
// exclude, then rename. In FormatNone it appends nothing, and after an error it returns dst as it was.
func (m *Mapping) AppendBody(dst []byte, doc bson.Raw) ([]byte, error) {
	if m.def.Format == FormatNone {
		return dst, nil
	}
	var err error
	if m.selection.paths != nil {
		scratch := scratchPool.Get().(*[]byte)
		defer releaseScratch(scratch)
		if *scratch, err = m.selection.apply((*scratch)[:0], asValue(doc), m.selection.paths, 0); err != nil {
			return dst, err
		}
		doc = *scratch
	}
	if len(m.moves) > 0 {
		if doc, err = rename(doc, m.moves); err != nil {
			return dst, err
		}
	}
	var body []byte
	if m.def.Format == FormatSearch {
		body, err = appendSearchBody(dst, doc)
	} else {
		body, err = appendJSON(dst, bson.TypeEmbeddedDocument, doc, styleBody, 0)
	}
	if err != nil {
		return dst, err
	}
	return body, nil
}

var scratchPool = sync.Pool{New: func() any { return new([]byte) }}

func releaseScratch(scratch *[]byte) {
	if cap(*scratch) <= 1<<20 { // one huge document should not hold its memory for good
		scratchPool.Put(scratch)
	}
}

func appendSearchBody(dst, doc []byte) ([]byte, error) {
	rest, ok := open(doc)
	if !ok {
		return dst, errMalformed
	}
	dst = append(dst, '{')
	start := len(dst)
	var e element
	for len(rest) > 0 {
		if rest, ok = e.read(rest); !ok {
			return dst, errMalformed
		}
		if string(e.name) == "_id" {
			continue
		}
		if len(dst) > start {
			dst = append(dst, ',')
		}
		if isReserved(e.name) {
			e.name = freeName(doc, string(e.name))
		}
		var err error
		if dst, err = appendJSON(append(appendString(dst, e.name), ':'), e.kind, e.value, styleBody, 1); err != nil {
			return dst, err
		}
	}
	return append(dst, '}'), nil
}

// isReserved reports whether a search server refuses the name at the top of a document, or gives it a meaning.
func isReserved(name []byte) bool {
	if len(name) == 0 || name[0] != '_' {
		return false
	}
	switch string(name) {
	case "_index", "_source", "_routing", "_version", "_seq_no", "_primary_term", "_field_names", "_ignored",
		"_doc_count", "_nested_path", "_data_stream_timestamp":
		return true
	}
	return false
}

// freeName adds underscores to name until doc has no such field.
func freeName(doc []byte, name string) []byte {
	for {
		name += "_"
		if taken, _ := find(doc, name); taken.Type == 0 {
			return []byte(name)
		}
	}
}

// selection is include or exclude. It treats documents as $project does.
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
	if s.include {
		return s.paths.covers(p)
	}
	return !s.paths.touches(p)
}

// hides reports whether nothing of the value at p is selected.
func (s selection) hides(p path) bool {
	if s.include {
		return !s.paths.touches(p)
	}
	return s.paths.covers(p)
}

// apply appends, as BSON, what paths select of a document or an array.
func (s selection) apply(dst []byte, v bson.RawValue, paths tree, depth int) ([]byte, error) {
	if depth > maxDepth {
		return dst, errTooDeep
	}
	rest, ok := open(v.Value)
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
		} else {
			below, listed = paths[string(name)]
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
