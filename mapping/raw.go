package mapping

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"iter"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// maxDepth bounds recursion. It is above the 200 levels that MongoDB itself handles.
const maxDepth = 256

var (
	errMalformed = errors.New("the document is not well-formed BSON")
	errTooDeep   = fmt.Errorf("the document is nested more than %d levels deep", maxDepth)
)

// element is one field of a document. Its slices point into that document, and value has the size that kind demands.
type element struct {
	kind  bson.Type
	name  []byte
	value []byte
}

func (e element) raw() bson.RawValue { return bson.RawValue{Type: e.kind, Value: e.value} }

// elementsOf returns the elements of a document or array, without its length and terminator.
func elementsOf(doc []byte) (elements []byte, ok bool) {
	if len(doc) < 5 || lengthAt(doc) != len(doc) || doc[len(doc)-1] != 0 {
		return nil, false
	}
	return doc[4 : len(doc)-1], true
}

// read takes the first of the elements, which must not be empty. It returns those that follow.
func (e *element) read(elements []byte) (rest []byte, ok bool) {
	end := 1
	for end < len(elements) && elements[end] != 0 {
		end++
	}
	if end >= len(elements) {
		return nil, false
	}
	e.kind, e.name, rest = bson.Type(elements[0]), elements[1:end], elements[end+1:]
	size := valueSize(e.kind, rest)
	if size < 0 || size > len(rest) {
		return nil, false
	}
	e.value = rest[:size]
	return rest[size:], true
}

// lengthAt reads the length that starts b. It is negative if there is none that fits in b.
func lengthAt(b []byte) int {
	if len(b) < 4 {
		return -1
	}
	n := binary.LittleEndian.Uint32(b)
	if uint64(n) > uint64(len(b)) {
		return -1
	}
	return int(n)
}

// valueSize returns the size of the value that starts b, or a negative number if it is malformed.
func valueSize(kind bson.Type, b []byte) int {
	switch kind {
	case bson.TypeNull, bson.TypeUndefined, bson.TypeMinKey, bson.TypeMaxKey:
		return 0
	case bson.TypeBoolean:
		if len(b) > 0 && b[0] <= 1 {
			return 1
		}
	case bson.TypeInt32:
		return 4
	case bson.TypeDouble, bson.TypeInt64, bson.TypeDateTime, bson.TypeTimestamp:
		return 8
	case bson.TypeObjectID:
		return 12
	case bson.TypeDecimal128:
		return 16
	case bson.TypeString, bson.TypeSymbol, bson.TypeJavaScript:
		return stringSize(b)
	case bson.TypeEmbeddedDocument, bson.TypeArray:
		return lengthAt(b)
	case bson.TypeBinary:
		if n := lengthAt(b); n >= 0 {
			return n + 5
		}
	case bson.TypeDBPointer:
		if n := stringSize(b); n >= 0 {
			return n + 12
		}
	case bson.TypeCodeWithScope:
		if n := lengthAt(b); n >= 4 {
			if code := stringSize(b[4:n]); code >= 0 && lengthAt(b[4+code:n]) == n-4-code {
				return n
			}
		}
	case bson.TypeRegex:
		if pattern := bytes.IndexByte(b, 0); pattern >= 0 {
			if flags := bytes.IndexByte(b[pattern+1:], 0); flags >= 0 {
				return pattern + flags + 2
			}
		}
	}
	return -1
}

func stringSize(b []byte) int {
	if n := lengthAt(b); n >= 1 && n+4 <= len(b) && b[n+3] == 0 {
		return n + 4
	}
	return -1
}

func int64At(b []byte) int64 { return int64(binary.LittleEndian.Uint64(b)) }

// stringAt returns the content of the well-formed string that starts b.
func stringAt(b []byte) []byte { return b[4 : 3+lengthAt(b)] }

// hasValidSize reports whether a value from outside the package has the size that its type demands.
func hasValidSize(v bson.RawValue) bool { return valueSize(v.Type, v.Value) == len(v.Value) }

func isContainer(kind bson.Type) bool {
	return kind == bson.TypeEmbeddedDocument || kind == bson.TypeArray
}

// isEmpty reports whether a document or an array has no members.
func isEmpty(doc []byte) bool { return len(doc) <= 5 }

func asValue(doc []byte) bson.RawValue {
	return bson.RawValue{Type: bson.TypeEmbeddedDocument, Value: doc}
}

// validate checks a document at every depth.
func validate(doc []byte, depth int) error {
	if depth > maxDepth {
		return errTooDeep
	}
	rest, ok := elementsOf(doc)
	for ok && len(rest) > 0 {
		var e element
		if rest, ok = e.read(rest); ok && isContainer(e.kind) {
			if err := validate(e.value, depth+1); err != nil {
				return err
			}
		}
	}
	if !ok {
		return errMalformed
	}
	return nil
}

// members yields the fields of a document or the items of an array, up to the first malformed one. Any other value
// has none.
func members(v bson.RawValue) iter.Seq2[string, bson.RawValue] {
	return func(yield func(string, bson.RawValue) bool) {
		if !isContainer(v.Type) {
			return
		}
		rest, ok := elementsOf(v.Value)
		for ok && len(rest) > 0 {
			var e element
			if rest, ok = e.read(rest); !ok || !yield(string(e.name), e.raw()) {
				return
			}
		}
	}
}

// items returns the items of an array, and nil for any other value.
func items(v bson.RawValue) (all []bson.RawValue) {
	if v.Type == bson.TypeArray {
		for _, item := range members(v) {
			all = append(all, item)
		}
	}
	return all
}

// first returns the first field of a document. The name is empty for an empty document and for any other value.
func first(v bson.RawValue) (string, bson.RawValue) {
	if v.Type == bson.TypeEmbeddedDocument {
		for name, value := range members(v) {
			return name, value
		}
	}
	return "", bson.RawValue{}
}

// find returns a field of a document, or the zero value if it is missing.
func find(doc []byte, name string) (bson.RawValue, error) {
	rest, ok := elementsOf(doc)
	for ok && len(rest) > 0 {
		var e element
		if rest, ok = e.read(rest); ok && string(e.name) == name {
			return e.raw(), nil
		}
	}
	if !ok {
		return bson.RawValue{}, errMalformed
	}
	return bson.RawValue{}, nil
}

// child returns a field of v, or the zero value if v is no document that has it.
func child(v bson.RawValue, name string) bson.RawValue {
	if v.Type != bson.TypeEmbeddedDocument {
		return bson.RawValue{}
	}
	found, _ := find(v.Value, name)
	return found
}

// textOf returns the content of a string, and "" for any other value.
func textOf(v bson.RawValue) string {
	if v.Type != bson.TypeString {
		return ""
	}
	return string(stringAt(v.Value))
}

func stringValue(s string) bson.RawValue {
	b := appendLength(make([]byte, 0, len(s)+5), len(s)+1)
	return bson.RawValue{Type: bson.TypeString, Value: append(append(b, s...), 0)}
}

func appendLength(dst []byte, n int) []byte { return binary.LittleEndian.AppendUint32(dst, uint32(n)) }

// appendHeader starts an element. Its value must follow.
func appendHeader(dst []byte, kind bson.Type, name []byte) []byte {
	return append(append(append(dst, byte(kind)), name...), 0)
}

// beginDocument starts a document or array that endDocument completes.
func beginDocument(dst []byte) (grown []byte, start int) { return append(dst, 0, 0, 0, 0), len(dst) }

func endDocument(dst []byte, start int) []byte {
	dst = append(dst, 0)
	binary.LittleEndian.PutUint32(dst[start:], uint32(len(dst)-start))
	return dst
}
