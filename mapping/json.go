package mapping

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"math"
	"strconv"
	"time"
	"unicode/utf8"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// style says how the leaves of a document are written.
type style uint8

const (
	styleBody     style = iota // the value table
	styleTemplate              // the same, but equal numbers have one spelling
	styleTyped                 // every leaf is a string that holds its typed spelling
)

// appendJSON appends a value that has the size its kind demands. After an error, what it appended is of no use.
func appendJSON(dst []byte, kind bson.Type, value []byte, s style, depth int) ([]byte, error) {
	if !isContainer(kind) {
		return appendLeaf(dst, kind, value, s), nil
	}
	if depth > maxDepth {
		return dst, errTooDeep
	}
	rest, ok := elementsOf(value)
	if !ok {
		return dst, errMalformed
	}
	opening, closing := byte('{'), byte('}')
	if kind == bson.TypeArray {
		opening, closing = '[', ']'
	}
	dst = append(dst, opening)
	var e element
	for len(rest) > 0 {
		if rest, ok = e.read(rest); !ok {
			return dst, errMalformed
		}
		if kind != bson.TypeArray {
			dst = append(appendString(dst, e.name), ':')
		}
		var err error
		if dst, err = appendJSON(dst, e.kind, e.value, s, depth+1); err != nil {
			return dst, err
		}
		if len(rest) > 0 {
			dst = append(dst, ',')
		}
	}
	return append(dst, closing), nil
}

func appendLeaf(dst []byte, kind bson.Type, value []byte, s style) []byte {
	if s == styleTyped {
		return appendString(dst, appendTypedLeaf(nil, kind, value))
	}
	if s == styleTemplate && isNumber(kind) {
		return numberOf(kind, value).append(dst)
	}
	switch kind {
	case bson.TypeString, bson.TypeSymbol, bson.TypeJavaScript:
		return appendString(dst, value[4:len(value)-1])
	case bson.TypeInt32:
		return strconv.AppendInt(dst, int64(int32(binary.LittleEndian.Uint32(value))), 10)
	case bson.TypeInt64:
		return strconv.AppendInt(dst, int64At(value), 10)
	case bson.TypeDouble:
		return appendFloat(dst, math.Float64frombits(binary.LittleEndian.Uint64(value)), 64)
	case bson.TypeDecimal128:
		return appendDecimal(dst, value)
	case bson.TypeBoolean:
		return strconv.AppendBool(dst, value[0] == 1)
	case bson.TypeObjectID:
		return append(hex.AppendEncode(append(dst, '"'), value), '"')
	case bson.TypeDateTime:
		return append(appendDate(append(dst, '"'), int64At(value)), '"')
	case bson.TypeBinary:
		return appendBinary(dst, value[4], value[5:])
	case bson.TypeTimestamp:
		dst = strconv.AppendUint(append(dst, `{"t":`...), uint64(binary.LittleEndian.Uint32(value[4:])), 10)
		dst = strconv.AppendUint(append(dst, `,"i":`...), uint64(binary.LittleEndian.Uint32(value)), 10)
		return append(dst, '}')
	case bson.TypeRegex:
		pattern, flags, _ := bytes.Cut(value[:len(value)-1], []byte{0})
		dst = appendEscaped(append(dst, `"/`...), pattern)
		return append(appendEscaped(append(dst, '/'), flags), '"')
	case bson.TypeCodeWithScope:
		return appendString(dst, stringAt(value[4:]))
	case bson.TypeDBPointer:
		dst = appendString(append(dst, `{"$ref":`...), stringAt(value))
		return append(hex.AppendEncode(append(dst, `,"$id":"`...), value[len(value)-12:]), `"}`...)
	default:
		return append(dst, "null"...)
	}
}

func appendString(dst, s []byte) []byte { return append(appendEscaped(append(dst, '"'), s), '"') }

const hexDigits = "0123456789abcdef"

// appendEscaped appends the inside of a JSON string. Each byte that is not valid UTF-8 becomes U+FFFD.
func appendEscaped(dst, s []byte) []byte {
	start, i := 0, 0
	for i < len(s) {
		if i+8 <= len(s) && allPlainBytes(binary.LittleEndian.Uint64(s[i:])) {
			i += 8
			continue
		}
		for i < len(s) && plainByte[s[i]] {
			i++
		}
		if i == len(s) {
			break
		}
		c := s[i]
		if c >= utf8.RuneSelf {
			if _, size := utf8.DecodeRune(s[i:]); size > 1 {
				i += size
				continue
			}
		}
		dst = append(dst, s[start:i]...)
		switch {
		case c >= utf8.RuneSelf:
			dst = utf8.AppendRune(dst, utf8.RuneError)
		case c == '"' || c == '\\':
			dst = append(dst, '\\', c)
		case c == '\n':
			dst = append(dst, '\\', 'n')
		case c == '\r':
			dst = append(dst, '\\', 'r')
		case c == '\t':
			dst = append(dst, '\\', 't')
		default:
			dst = append(dst, '\\', 'u', '0', '0', hexDigits[c>>4], hexDigits[c&15])
		}
		i++
		start = i
	}
	return append(dst, s[start:]...)
}

// plainByte marks the ASCII characters that stand unescaped in a JSON string.
var plainByte = func() (plain [256]bool) {
	for c := ' '; c < utf8.RuneSelf; c++ {
		plain[c] = c != '"' && c != '\\'
	}
	return plain
}()

// allPlainBytes reports whether none of eight bytes needs an escape. Subtracting sets the top bit of a byte that is
// below a space, or is a quote or a backslash. A byte outside ASCII has it set already.
func allPlainBytes(w uint64) bool {
	const ones, tops = 0x0101010101010101, 0x8080808080808080
	return (w|(w-ones*' ')|((w^ones*'"')-ones)|((w^ones*'\\')-ones))&tops == 0
}

func appendDate(dst []byte, millis int64) []byte {
	t := time.UnixMilli(millis).UTC()
	year, month, day := t.Date()
	hour, minute, second := t.Clock()
	switch {
	case year < 0:
		dst, year = append(dst, '-'), -year
	case year > 9999:
		dst = append(dst, '+')
	}
	if year > 9999 {
		dst = strconv.AppendInt(dst, int64(year/10000), 10)
	}
	dst = appendPair(appendPair(dst, year/100%100), year%100)
	dst = appendPair(append(dst, '-'), int(month))
	dst = appendPair(append(dst, '-'), day)
	dst = appendPair(append(dst, 'T'), hour)
	dst = appendPair(append(dst, ':'), minute)
	dst = appendPair(append(dst, ':'), second)
	milli := t.Nanosecond() / 1e6
	return append(appendPair(append(dst, '.'), milli/10), hexDigits[milli%10], 'Z')
}

func appendPair(dst []byte, n int) []byte { return append(dst, hexDigits[n/10], hexDigits[n%10]) }

func appendBinary(dst []byte, subtype byte, data []byte) []byte {
	switch {
	case subtype == bson.TypeBinaryUUID && len(data) == 16:
		dst = hex.AppendEncode(append(dst, '"'), data[:4])
		for _, group := range [...][]byte{data[4:6], data[6:8], data[8:10], data[10:]} {
			dst = hex.AppendEncode(append(dst, '-'), group)
		}
		return append(dst, '"')
	case subtype == bson.TypeBinaryVector && isVector(data):
		return appendVector(dst, data[0], data[2:])
	case subtype == bson.TypeBinaryBinaryOld && len(data) >= 4 && lengthAt(data) == len(data)-4:
		data = data[4:] // this subtype repeats its length
	}
	return append(base64.StdEncoding.AppendEncode(append(dst, '"'), data), '"')
}

// isVector reports whether data has the header of a known kind of vector, and whole items after it.
func isVector(data []byte) bool {
	return len(data) >= 2 && (data[0] == bson.Int8Vector || data[0] == bson.PackedBitVector ||
		data[0] == bson.Float32Vector && len(data)%4 == 2)
}

// appendVector writes packed bits as their bytes, 0 to 255, as MongoDB's drivers do.
func appendVector(dst []byte, itemType byte, data []byte) []byte {
	dst = append(dst, '[')
	for len(data) > 0 {
		switch itemType {
		case bson.Float32Vector:
			dst, data = appendFloat(dst, float64(math.Float32frombits(binary.LittleEndian.Uint32(data))), 32), data[4:]
		case bson.Int8Vector:
			dst, data = strconv.AppendInt(dst, int64(int8(data[0])), 10), data[1:]
		default:
			dst, data = strconv.AppendInt(dst, int64(data[0]), 10), data[1:]
		}
		if len(data) > 0 {
			dst = append(dst, ',')
		}
	}
	return append(dst, ']')
}
