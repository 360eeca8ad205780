package mapping

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"strconv"
	"unicode/utf8"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// Spell returns a value as a template spells it, for messages.
func Spell(v bson.RawValue) string {
	if v.Type == 0 {
		return "null"
	}
	if hasValidSize(v) {
		if text, err := appendSpelling(nil, v); err == nil {
			return string(text)
		}
	}
	return "(malformed value)"
}

// appendSpelling appends v as the value table has it, but without the quotes and escapes of a JSON string.
func appendSpelling(dst []byte, v bson.RawValue) ([]byte, error) {
	if isContainer(v.Type) {
		return appendJSON(dst, v.Type, v.Value, styleTemplate, 0)
	}
	return appendLeafSpelling(dst, v.Type, v.Value), nil
}

func appendLeafSpelling(dst []byte, kind bson.Type, value []byte) []byte {
	switch kind {
	case bson.TypeString, bson.TypeSymbol, bson.TypeJavaScript:
		return appendValid(dst, stringAt(value))
	case bson.TypeCodeWithScope:
		return appendValid(dst, stringAt(value[4:]))
	case bson.TypeRegex:
		pattern, flags, _ := bytes.Cut(value[:len(value)-1], []byte{0})
		return appendValid(append(appendValid(append(dst, '/'), pattern), '/'), flags)
	}
	start := len(dst)
	dst = appendLeaf(dst, kind, value, styleTemplate)
	if dst[start] == '"' { // what is left needs no escapes
		dst = append(dst[:start], dst[start+1:len(dst)-1]...)
	}
	return dst
}

// appendValid appends s with U+FFFD for each byte that is not valid UTF-8.
func appendValid(dst, s []byte) []byte {
	if utf8.Valid(s) {
		return append(dst, s...)
	}
	return append(dst, string(bytes.Runes(s))...)
}

// Labels of typed spellings whose text is not the value's ordinary spelling.
const (
	labelObject    = "object"
	labelBytes     = "bytes"     // the type and encoding of a value that no text tells from others, in hex
	labelNonFinite = "nonfinite" // NaN and the infinities
	labelBinary    = "binary"    // followed by the subtype in hex
)

// appendTyped appends a label, a dash and a text, which together are the same only for equal values.
func appendTyped(dst []byte, v bson.RawValue) ([]byte, error) {
	if isContainer(v.Type) {
		return appendJSON(append(dst, labelObject+"-"...), v.Type, v.Value, styleTyped, 0)
	}
	return appendTypedLeaf(dst, v.Type, v.Value), nil
}

func appendTypedLeaf(dst []byte, kind bson.Type, value []byte) []byte {
	var label string
	switch {
	case isNumber(kind):
		n := numberOf(kind, value)
		if !n.finite() {
			return append(append(dst, labelNonFinite+"-"...), strconv.FormatFloat(n.float, 'g', -1, 64)...)
		}
		if label = "number"; n.form == bson.TypeDecimal128 {
			label = "decimal" // the decimal 0.1 is not the double 0.1
		}
	case kind == bson.TypeString || kind == bson.TypeSymbol:
		if kind = bson.TypeString; utf8.Valid(stringAt(value)) {
			label = "string"
		}
	case kind == bson.TypeObjectID:
		label = "objectid"
	case kind == bson.TypeDateTime:
		label = "date"
	case kind == bson.TypeBoolean:
		label = "bool"
	case kind == bson.TypeBinary && value[4] == bson.TypeBinaryUUID && len(value) == 5+16:
		label = "uuid"
	case kind == bson.TypeBinary && value[4] != bson.TypeBinaryBinaryOld:
		return base64.StdEncoding.AppendEncode(fmt.Appendf(dst, "%s%02x-", labelBinary, value[4]), value[5:])
	}
	if label == "" {
		return hex.AppendEncode(fmt.Appendf(dst, "%s-%02x", labelBytes, byte(kind)), value)
	}
	return appendLeafSpelling(append(append(dst, label...), '-'), kind, value)
}
