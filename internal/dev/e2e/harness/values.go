package harness

import (
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// expect returns what the value table makes of a BSON value: nil, bool, string, int64, float64, float32 (in a
// vector), *big.Rat (a decimal), []any or map[string]any.
func expect(v bson.RawValue) any {
	switch v.Type {
	case bson.TypeString:
		return v.StringValue()
	case bson.TypeSymbol:
		return v.Symbol()
	case bson.TypeJavaScript:
		return v.JavaScript()
	case bson.TypeCodeWithScope:
		code, _ := v.CodeWithScope()
		return code
	case bson.TypeBoolean:
		return v.Boolean()
	case bson.TypeInt32, bson.TypeInt64:
		return v.AsInt64()
	case bson.TypeDouble:
		return finite(v.Double())
	case bson.TypeDecimal128:
		if number, ok := new(big.Rat).SetString(v.Decimal128().String()); ok {
			return number
		}
	case bson.TypeDateTime:
		date := time.UnixMilli(v.DateTime()).UTC()
		year := fmt.Sprintf("%04d", date.Year())
		if date.Year() < 0 || date.Year() > 9999 {
			year = fmt.Sprintf("%+05d", date.Year())
		}
		return year + date.Format("-01-02T15:04:05.000Z")
	case bson.TypeObjectID:
		return v.ObjectID().Hex()
	case bson.TypeBinary:
		return expectBinary(v.Binary())
	case bson.TypeTimestamp:
		t, i := v.Timestamp()
		return map[string]any{"t": int64(t), "i": int64(i)}
	case bson.TypeRegex:
		pattern, flags := v.Regex()
		return "/" + pattern + "/" + flags
	case bson.TypeDBPointer:
		namespace, id := v.DBPointer()
		return map[string]any{"$ref": namespace, "$id": id.Hex()}
	case bson.TypeEmbeddedDocument:
		return expectFields(v.Document())
	case bson.TypeArray:
		values, _ := v.Array().Values() // the server has validated it
		list := []any{}
		for _, value := range values {
			list = append(list, expect(value))
		}
		return list
	}
	return nil
}

func expectFields(document bson.Raw) map[string]any {
	elements, _ := document.Elements() // the server has validated it
	fields := make(map[string]any, len(elements))
	for _, element := range elements {
		fields[string([]rune(element.Key()))] = expect(element.Value())
	}
	return fields
}

func finite[F float32 | float64](number F) any {
	if math.IsNaN(float64(number)) || math.IsInf(float64(number), 0) {
		return nil
	}
	return number
}

func expectBinary(subtype byte, data []byte) any {
	const int8s, float32s, packedBits = 0x03, 0x27, 0x10
	if subtype == bson.TypeBinaryUUID && len(data) == 16 {
		return fmt.Sprintf("%x-%x-%x-%x-%x", data[:4], data[4:6], data[6:8], data[8:10], data[10:])
	}
	if subtype != bson.TypeBinaryVector || len(data) < 2 {
		return base64.StdEncoding.EncodeToString(data)
	}
	numbers := []any{}
	switch kind, rest := data[0], data[2:]; {
	case kind == int8s:
		for _, b := range rest {
			numbers = append(numbers, int64(int8(b)))
		}
	case kind == packedBits:
		for _, b := range rest {
			numbers = append(numbers, int64(b))
		}
	case kind == float32s && len(rest)%4 == 0:
		for ; len(rest) > 0; rest = rest[4:] {
			numbers = append(numbers, finite(math.Float32frombits(binary.LittleEndian.Uint32(rest))))
		}
	default:
		return base64.StdEncoding.EncodeToString(data)
	}
	return numbers
}

// templateText spells the values that tests use in locations. For a fraction with an exponent, or a document that
// holds more than integers and plain text, where the value table leaves the spelling open, give the target a function.
func templateText(v bson.RawValue) string {
	switch value := expect(v).(type) {
	case string:
		return string([]rune(value))
	case float64:
		return strconv.FormatFloat(value+0, 'f', -1, 64) // adding zero drops the sign of -0
	case *big.Rat:
		digits, _ := value.FloatPrec()
		return value.FloatString(digits)
	case map[string]any:
		text, _ := bson.MarshalExtJSON(v.Document(), false, false) // keeps the order of the fields
		return string(text)
	default:
		text, _ := json.Marshal(value) // holds nothing that cannot be encoded
		return string(text)
	}
}

// matchJSON returns the first difference between JSON text and an expected value.
func matchJSON(want any, text string) error {
	if !json.Valid([]byte(text)) || !utf8.ValidString(text) {
		return fmt.Errorf("%.100q is not JSON", text)
	}
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	var got any
	if err := decoder.Decode(&got); err != nil {
		return err
	}
	return match(want, got)
}

func matchHash(want map[string]any, got map[string]string) error {
	return matchFields(want, got, func(want any, text string) error {
		if _, ok := want.(string); ok {
			return match(want, text)
		}
		return matchJSON(want, text)
	})
}

func matchFields[V any](want map[string]any, got map[string]V, matchValue func(any, V) error) error {
	for name := range got {
		if _, ok := want[name]; !ok {
			return fmt.Errorf("%s: should be absent", name)
		}
	}
	for name := range want {
		value, ok := got[name]
		err := errors.New("is absent")
		if ok {
			err = matchValue(want[name], value)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

// replacements lets a run of invalid bytes become any number of U+FFFD, which the value table leaves open.
var replacements = regexp.MustCompile("\uFFFD+")

func match(want, got any) error {
	number, _ := got.(json.Number)
	fraction := strings.ContainsAny(string(number), ".eE")
	var same bool
	switch want := want.(type) {
	case map[string]any:
		if fields, ok := got.(map[string]any); ok {
			return matchFields(want, fields, match)
		}
	case []any:
		list, ok := got.([]any)
		same = ok && len(list) == len(want)
		for i := 0; same && i < len(want); i++ {
			if err := match(want[i], list[i]); err != nil {
				return fmt.Errorf("%d: %w", i, err)
			}
		}
	case string:
		text, ok := got.(string)
		if same = ok && text == want; !same && ok && !utf8.ValidString(want) {
			same = replacements.ReplaceAllString(text, "\uFFFD") == replacements.ReplaceAllString(want, "\uFFFD")
		}
	case int64:
		same = string(number) == strconv.FormatInt(want, 10)
	case float64:
		value, err := number.Float64()
		same = err == nil && fraction && value == want
	case float32:
		value, err := strconv.ParseFloat(string(number), 32)
		same = err == nil && float32(value) == want
	case *big.Rat:
		value, ok := new(big.Rat).SetString(string(number))
		same = ok && fraction && value.Cmp(want) == 0
	default:
		same = got == want
	}
	if !same {
		return fmt.Errorf("is %.100s (%T), want %.100s (%T)", fmt.Sprint(got), got, fmt.Sprint(want), want)
	}
	return nil
}
