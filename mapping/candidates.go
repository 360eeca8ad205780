package mapping

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/binary"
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

// period is a span of milliseconds since 1970 that includes both ends.
type period struct{ first, last int64 }

var (
	allTime = []period{{math.MinInt64, math.MaxInt64}}
	// beyondFourDigitYears holds the years that do not fit four digits.
	beyondFourDigitYears = []period{
		{math.MinInt64, time.Date(0, 1, 1, 0, 0, 0, 0, time.UTC).UnixMilli() - 1},
		{time.Date(10000, 1, 1, 0, 0, 0, 0, time.UTC).UnixMilli(), math.MaxInt64},
	}
)

// periodsOf returns periods that hold every time which the layout spells as text, or with lower as text in lower case.
func periodsOf(layout, text string, lower bool) []period {
	parse := func(text string) (time.Time, error) {
		t, err := time.Parse(layout, text)
		if err != nil && lower {
			return time.Parse(layout, strings.ToUpper(text))
		}
		return t, err
	}
	probe := sampleTimes[0].Format(layout)
	if lower {
		probe = strings.ToLower(probe)
	}
	parsed, err := parse(probe)
	// Parts of varying width can run together: "200612" spells 11 January and 1 November alike.
	if err != nil || len(probe) != len(sampleTimes[1].Format(layout)) {
		return allTime
	}
	kept, want := 0, timeParts(sampleTimes[0])
	for got := timeParts(parsed); kept < len(want) && got[kept] == want[kept]; {
		kept++
	}
	if kept == 0 {
		return allTime
	}
	if len(text) > len(probe) {
		return beyondFourDigitYears
	}
	t, err := parse(text)
	if err != nil {
		return nil
	}
	start, found := [...]int{0, 1, 1, 0, 0, 0}, timeParts(t)
	copy(start[:kept], found[:])
	end := start
	end[kept-1]++
	return []period{{millisOf(start), millisOf(end) - 1}}
}

func timeParts(t time.Time) [6]int {
	return [...]int{t.Year(), int(t.Month()), t.Day(), t.Hour(), t.Minute(), t.Second()}
}

func millisOf(p [6]int) int64 {
	return time.Date(p[0], time.Month(p[1]), p[2], p[3], p[4], p[5], 0, time.UTC).UnixMilli()
}

// periodConditions returns conditions for the dates, ObjectIds and timestamps in the periods.
func periodConditions(periods []period) (conditions []bson.D) {
	between := func(low, high any) {
		conditions = append(conditions, bson.D{{Key: "$gte", Value: low}, {Key: "$lte", Value: high}})
	}
	slices.SortFunc(periods, func(a, b period) int {
		return cmp.Or(cmp.Compare(a.first, b.first), cmp.Compare(a.last, b.last))
	})
	for _, p := range slices.Compact(periods) {
		between(bson.DateTime(p.first), bson.DateTime(p.last))
		if first, last := max(p.first/1000, 0), min(p.last/1000, math.MaxUint32); first <= last {
			between(objectIDAt(uint32(first), 0), objectIDAt(uint32(last), 0xff))
			between(bson.Timestamp{T: uint32(first)}, bson.Timestamp{T: uint32(last), I: math.MaxUint32})
		}
	}
	return conditions
}

func objectIDAt(seconds uint32, fill byte) bson.ObjectID {
	return bson.ObjectID(append(binary.BigEndian.AppendUint32(nil, seconds), bytes.Repeat([]byte{fill}, 8)...))
}
