package mapping

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// Longer texts are looked up by their start, which keeps a query far below MongoDB's limits.
const (
	maxExactBytes   = 1024
	maxPatternBytes = 128
)

// candidates collects the values of a field that one part of a template could spell as one of some texts.
type candidates struct {
	part  part
	lower bool
	// done holds the texts that were accepted before.
	done map[string]bool
	// guessedBytes adds up the extra texts from locations that can be split in several ways, to bound the query.
	guessedBytes int

	anyValue    bool // the field cannot be narrowed down, so the query leaves it out
	mayBeAbsent bool // a text is the template's default, which a missing, null or array field gives
	// A value is a candidate if it is in exact, has one of the types, or lies in one of the ranges or periods.
	exact   bson.A
	types   map[string]bool
	ranges  []bson.D
	periods []period
	// binaryLengths holds the lengths for which ranges has the rare subtypes.
	binaryLengths map[int]bool
	// documents holds the candidates for the fields of a subdocument, by the list of their names.
	documents map[string][]*candidates
}

func newCandidates(p part) *candidates {
	return &candidates{
		part: p, lower: p.has(functionLower),
		done: map[string]bool{}, types: map[string]bool{}, binaryLengths: map[int]bool{},
		documents: map[string][]*candidates{},
	}
}

func (c *candidates) accept(text string) {
	if c.anyValue || c.done[text] || !utf8.ValidString(text) || c.lower && text != strings.ToLower(text) {
		return
	}
	c.done[text] = true
	if fallback, err := c.part.spell(nil, bson.RawValue{}); err == nil && string(fallback) == text {
		c.mayBeAbsent = true
	}
	if c.part.has(functionTyped) {
		label, rest, found := strings.Cut(text, "-")
		switch text = rest; {
		case !found:
			return
		case label == labelNonFinite:
			text = "null"
		case label == labelBytes:
			c.acceptEncoded(text)
			return
		case strings.HasPrefix(label, labelBinary):
			c.acceptBase64(text)
			return
		}
	}
	if layout, ok := c.part.argument(functionDate); ok {
		c.periods = append(c.periods, periodsOf(layout, text, c.lower)...)
		return
	}
	c.acceptString(text)
	c.acceptScalar(text)
	c.acceptBase64(text)
}

// acceptEncoded takes the type and encoding of a value, in hex.
func (c *candidates) acceptEncoded(text string) {
	if b, err := hex.DecodeString(text); err == nil && len(b) > 0 {
		v := bson.RawValue{Type: bson.Type(b[0]), Value: b[1:]}
		if len(b) > maxExactBytes {
			c.anyValue = true
		} else if hasValidSize(v) && whyUnusable(v) == "" && !isContainer(v.Type) {
			c.ranges = append(c.ranges, bson.D{{Key: "$eq", Value: v}})
		}
	}
}

func (c *candidates) acceptString(text string) {
	c.types["javascript"], c.types["javascriptWithScope"] = true, true
	switch {
	case strings.ContainsRune(text, utf8.RuneError): // it may stand for any invalid byte
		c.types["string"], c.types["symbol"] = true, true
	case c.lower || len(text) > maxExactBytes:
		c.exact = append(c.exact, bson.Regex{Pattern: patternFor(text, c.lower)})
	default:
		c.exact = append(c.exact, text)
	}
}

// patternFor matches text or its start, and with lower any text that has it as its lower case. It lists the letters
// itself, since the server's idea of case is not Go's.
func patternFor(text string, lower bool) string {
	pattern := []byte{'^'}
	for at, r := range text {
		if at >= maxPatternBytes {
			return string(pattern)
		}
		pattern = fmt.Appendf(pattern, `[\x{%x}`, r)
		for other := unicode.SimpleFold(r); lower && other != r; other = unicode.SimpleFold(other) {
			pattern = fmt.Appendf(pattern, `\x{%x}`, other)
		}
		if lower && r == 'i' {
			pattern = append(pattern, `\x{130}`...) // İ, the one letter whose lower case does not fold back to it
		}
		pattern = append(pattern, ']')
	}
	return string(pattern) + `\z`
}

// acceptScalar takes the values other than strings and base64 that may be spelled as text.
func (c *candidates) acceptScalar(text string) {
	switch {
	case text == "true" || text == "false":
		c.exact = append(c.exact, text == "true")
	case text == "null":
		c.exact = append(c.exact, math.NaN(), math.Inf(1), math.Inf(-1), bson.MinKey{}, bson.MaxKey{})
	case strings.HasPrefix(text, "{") && strings.HasSuffix(text, "}"):
		c.types["timestamp"], c.types["dbPointer"] = true, true
		if !c.acceptDocument(text) {
			c.types["object"] = true
		}
	case strings.HasPrefix(text, "[") && strings.HasSuffix(text, "]"):
		c.types["binData"] = true
	case strings.HasPrefix(text, "/"):
		c.types["regex"] = true
	case len(text) <= 48:
		c.acceptNumber(text)
		if id, err := bson.ObjectIDFromHex(text); err == nil {
			c.exact = append(c.exact, id)
		}
		if uuid, err := hex.DecodeString(strings.ReplaceAll(text, "-", "")); err == nil && len(uuid) == 16 {
			c.exact = append(c.exact, bson.Binary{Subtype: bson.TypeBinaryUUID, Data: uuid})
		}
		upper := strings.ToUpper(text)
		if t, err := time.Parse(time.RFC3339, upper); err == nil {
			c.exact = append(c.exact, bson.NewDateTimeFromTime(t))
		} else if strings.HasSuffix(upper, "Z") && strings.ContainsAny(upper[:1], "+-") {
			c.periods = append(c.periods, beyondFourDigitYears...)
		}
	}
}

// acceptDocument takes the subdocuments that are spelled as text, by their scalar fields. It reports false if it cannot
// narrow them down.
func (c *candidates) acceptDocument(text string) bool {
	var fields map[string]json.RawMessage
	if c.lower || len(text) > maxExactBytes || json.Unmarshal([]byte(text), &fields) != nil {
		return false
	}
	maps.DeleteFunc(fields, func(name string, value json.RawMessage) bool {
		// What is left can be named in a query, and is neither null nor a container, also when typed.
		return name == "" || strings.ContainsAny(name, ".$\x00\ufffd") || bytes.ContainsAny(value[:1], "n[{") ||
			bytes.HasPrefix(value, []byte(`"`+labelBytes+"-"))
	})
	if len(fields) == 0 {
		return false
	}
	names := slices.Sorted(maps.Keys(fields))
	signature := strings.Join(names, ".")
	for i, name := range names {
		if i == len(c.documents[signature]) {
			inner := part{field: append(slices.Clone(c.part.field), name)}
			if c.part.has(functionTyped) {
				inner.calls = []call{{function: functionTyped}}
			}
			c.documents[signature] = append(c.documents[signature], newCandidates(inner))
		}
		var spelled string
		if json.Unmarshal(fields[name], &spelled) != nil {
			spelled = string(fields[name]) // a number or a boolean
		}
		c.documents[signature][i].accept(spelled)
	}
	return true
}

func (c *candidates) acceptNumber(text string) {
	if text == "" || strings.Trim(text, "0123456789+-.e") != "" {
		return
	}
	if n, err := strconv.ParseInt(text, 10, 64); err == nil {
		c.exact = append(c.exact, n)
		return
	}
	if f, err := strconv.ParseFloat(text, 64); err == nil {
		c.exact = append(c.exact, f)
	}
	if d, err := bson.ParseDecimal128(text); err == nil {
		c.exact = append(c.exact, d)
	}
}

func (c *candidates) acceptBase64(text string) {
	data, err := base64.StdEncoding.DecodeString(text)
	if err != nil {
		return
	}
	if c.lower || len(data) > maxExactBytes {
		c.types["binData"] = true
		return
	}
	// The text does not tell the subtype. The usual ones are looked up by value. Binaries sort by length, then subtype,
	// so two ranges hold all the others.
	const custom = bson.TypeBinaryUserDefined
	for _, subtype := range []byte{0, 1, 2, 3, 4, 5, custom} {
		c.exact = append(c.exact, bson.Binary{Subtype: subtype, Data: data})
	}
	if !c.binaryLengths[len(data)] {
		c.binaryLengths[len(data)] = true
		bound := func(subtype, fill byte) bson.Binary {
			return bson.Binary{Subtype: subtype, Data: bytes.Repeat([]byte{fill}, len(data))}
		}
		c.ranges = append(c.ranges,
			bson.D{{Key: "$gt", Value: bound(5, 0xff)}, {Key: "$lt", Value: bound(custom, 0)}},
			bson.D{{Key: "$gt", Value: bound(custom, 0xff)}, {Key: "$lte", Value: bound(0xff, 0xff)}})
	}
}

// clauses returns queries that together select every candidate.
func (c *candidates) clauses() (clauses []bson.D) {
	field := c.part.field.String()
	if c.mayBeAbsent {
		c.exact = append(c.exact, nil)
		c.types["undefined"] = true
		for n := 1; n <= len(c.part.field); n++ {
			clauses = append(clauses, where(c.part.field[:n].String(), "$type", "array"))
		}
	}
	if len(c.exact) > 0 {
		clauses = append(clauses, where(field, "$in", c.exact))
	}
	if len(c.types) > 0 {
		clauses = append(clauses, where(field, "$type", slices.Sorted(maps.Keys(c.types))))
	}
	for _, signature := range slices.Sorted(maps.Keys(c.documents)) {
		if query, ok := requireEach(c.documents[signature]); ok {
			clauses = append(clauses, query)
		}
	}
	for _, condition := range slices.Concat(c.ranges, periodConditions(c.periods)) {
		clauses = append(clauses, bson.D{{Key: field, Value: condition}})
	}
	return clauses
}
