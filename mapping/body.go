package mapping

import (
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
	rest, ok := elementsOf(doc)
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
		"_doc_count", "_nested_path", "_data_stream_timestamp", "_feature", "_tier", "_tsid", "_ts_routing_hash",
		"_index_mode", "_ignored_source":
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
