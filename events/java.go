package events

import (
	"encoding/base64"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// javaStyle spells Extended JSON byte for byte as MongoDB's Java driver does, since the bytes of a key pick its
// partition. The Go driver has no strict mode, and other spaces and numbers.
type javaStyle struct {
	comma string
	// strict is the legacy mode, in place of the relaxed one.
	strict bool
}

// append takes a value that MongoDB has validated.
func (s javaStyle) append(dst []byte, v bson.RawValue) []byte {
	switch v.Type {
	case bson.TypeEmbeddedDocument, bson.TypeArray:
		return s.appendMembers(dst, v)
	case bson.TypeString:
		return appendJavaString(dst, v.StringValue())
	case bson.TypeInt32:
		return strconv.AppendInt(dst, int64(v.Int32()), 10)
	case bson.TypeInt64:
		if s.strict {
			return fmt.Appendf(dst, `{"$numberLong": "%d"}`, v.Int64())
		}
		return strconv.AppendInt(dst, v.Int64(), 10)
	case bson.TypeDouble:
		if f := v.Double(); !s.strict && (math.IsNaN(f) || math.IsInf(f, 0)) {
			return fmt.Appendf(dst, `{"$numberDouble": "%s"}`, javaDouble(f))
		}
		return append(dst, javaDouble(v.Double())...)
	case bson.TypeBoolean:
		return strconv.AppendBool(dst, v.Boolean())
	case bson.TypeObjectID:
		return fmt.Appendf(dst, `{"$oid": "%x"}`, v.Value)
	case bson.TypeDecimal128:
		return fmt.Appendf(dst, `{"$numberDecimal": "%s"}`, v.Decimal128())
	case bson.TypeDateTime:
		return s.appendDate(dst, v.DateTime())
	case bson.TypeTimestamp:
		t, i := v.Timestamp()
		return fmt.Appendf(dst, `{"$timestamp": {"t": %d%s"i": %d}}`, t, s.comma, i)
	case bson.TypeBinary:
		subtype, data := v.Binary()
		format := `{"$binary": {"base64": "%s"%s"subType": "%02X"}}`
		if s.strict {
			format = `{"$binary": "%s"%s"$type": "%02X"}`
		}
		return fmt.Appendf(dst, format, base64.StdEncoding.EncodeToString(data), s.comma, subtype)
	case bson.TypeRegex:
		pattern, options := v.Regex()
		format := `{"$regularExpression": {"pattern": %s%s"options": %s}}`
		if s.strict {
			format = `{"$regex": %s%s"$options": %s}`
		}
		return fmt.Appendf(dst, format, appendJavaString(nil, pattern), s.comma, appendJavaString(nil, options))
	case bson.TypeSymbol:
		return append(appendJavaString(append(dst, `{"$symbol": `...), v.Symbol()), '}')
	case bson.TypeJavaScript:
		return append(appendJavaString(append(dst, `{"$code": `...), v.JavaScript()), '}')
	case bson.TypeCodeWithScope:
		code, scope := v.CodeWithScope()
		dst = fmt.Appendf(dst, `{"$code": %s%s"$scope": `, appendJavaString(nil, code), s.comma)
		return append(s.append(dst, valueOf(scope)), '}')
	case bson.TypeDBPointer:
		ns, id := v.DBPointer()
		return fmt.Appendf(dst, `{"$ref": %s%s"$id": {"$oid": "%s"}}`, appendJavaString(nil, ns), s.comma, id.Hex())
	case bson.TypeUndefined:
		return append(dst, `{"$undefined": true}`...)
	case bson.TypeMinKey:
		return append(dst, `{"$minKey": 1}`...)
	case bson.TypeMaxKey:
		return append(dst, `{"$maxKey": 1}`...)
	}
	return append(dst, "null"...)
}

func (s javaStyle) appendMembers(dst []byte, v bson.RawValue) []byte {
	brackets := "{}"
	if v.Type == bson.TypeArray {
		brackets = "[]"
	}
	elements, _ := bson.Raw(v.Value).Elements()
	dst = append(dst, brackets[0])
	for i, element := range elements {
		if i > 0 {
			dst = append(dst, s.comma...)
		}
		if v.Type != bson.TypeArray {
			dst = append(appendJavaString(dst, element.Key()), ": "...)
		}
		dst = s.append(dst, element.Value())
	}
	return append(dst, brackets[1])
}

func (s javaStyle) appendDate(dst []byte, millis int64) []byte {
	switch at := time.UnixMilli(millis).UTC(); {
	case s.strict:
		return fmt.Appendf(dst, `{"$date": %d}`, millis)
	case millis < 0 || at.Year() > 9999:
		return fmt.Appendf(dst, `{"$date": {"$numberLong": "%d"}}`, millis)
	default:
		return fmt.Appendf(dst, `{"$date": "%s"}`, at.Format(time.RFC3339Nano))
	}
}

// javaDouble is Java's Double.toString.
func javaDouble(f float64) string {
	if math.IsNaN(f) || math.IsInf(f, 0) {
		return strings.NewReplacer("+", "", "Inf", "Infinity").Replace(fmt.Sprint(f))
	}
	digits, exponent := strconv.FormatFloat(f, 'f', -1, 64), ""
	if size := math.Abs(f); size != 0 && (size < 1e-3 || size >= 1e7) {
		digits, exponent, _ = strings.Cut(strconv.FormatFloat(f, 'e', -1, 64), "e")
		power, _ := strconv.Atoi(exponent)
		exponent = "E" + strconv.Itoa(power)
	}
	if !strings.Contains(digits, ".") {
		digits += ".0"
	}
	return digits + exponent
}

// appendJavaString escapes all but letters, numbers, punctuation, symbols and spaces, and so also marks and emoji.
func appendJavaString(dst []byte, text string) []byte {
	dst = append(dst, '"')
	for _, r := range text {
		switch short := strings.IndexRune("\"\\\b\f\n\r\t", r); {
		case short >= 0:
			dst = append(dst, '\\', `"\bfnrt`[short])
		case r >= ' ' && r <= '~', r <= 0xffff && !unicode.Is(unicode.Lm, r) && r != '\u2028' && r != '\u2029' &&
			unicode.In(r, unicode.L, unicode.N, unicode.P, unicode.S, unicode.Zs):
			dst = utf8.AppendRune(dst, r)
		default:
			for _, unit := range utf16.AppendRune(nil, r) {
				dst = fmt.Appendf(dst, `\u%04x`, unit)
			}
		}
	}
	return append(dst, '"')
}
