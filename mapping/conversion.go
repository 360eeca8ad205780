package mapping

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// conversion is a $toString, $toObjectId or $convert on one side of a join. The zero value is none.
type conversion struct {
	to bson.Type
	// constants is an encoded array, so that a Join stays comparable.
	constants string
}

// fallbacks returns the constants of onError and onNull, which any stored value may have become.
func (c conversion) fallbacks() []bson.RawValue {
	return items(bson.RawValue{Type: bson.TypeArray, Value: []byte(c.constants)})
}

// readConversion returns the conversion that an operator makes, and its input. One of each item of an array counts.
func readConversion(operator string, argument bson.RawValue) (c conversion, input bson.RawValue) {
	if list := items(argument); len(list) == 1 {
		argument = list[0]
	}
	switch operator {
	case "$toString":
		return conversion{to: bson.TypeString}, argument
	case "$toObjectId":
		return conversion{to: bson.TypeObjectID}, argument
	case "$map":
		c, item := readConversion(first(child(argument, "in")))
		if textOf(item) != "$$"+cmp.Or(textOf(child(argument, "as")), "this") {
			return conversion{}, input
		}
		return c, child(argument, "input")
	case "$convert":
		input = child(argument, "input")
		for name, value := range members(argument) {
			switch isConstant := !isContainer(value.Type) && !strings.HasPrefix(textOf(value), "$"); {
			case name == "to":
				c.to = map[string]bson.Type{"string": bson.TypeString, "objectId": bson.TypeObjectID}[textOf(value)]
			case name == "input", name == "onError" && value.Equal(input), name == "onNull" && isNull(value):
			case (name == "onError" || name == "onNull") && isConstant:
				c.constants = string(arrayOf(append(c.fallbacks(), value)).Value)
			default:
				return conversion{}, input
			}
		}
	}
	return c, input
}

// results returns what stored values may become. ok is false if only the server knows that, as for a fraction's text.
// The values hold the items of each array too.
func (c conversion) results(values []bson.RawValue) (all []bson.RawValue, ok bool) {
	if c.to == 0 {
		return values, true
	}
	for _, v := range values {
		id, notHex := bson.ObjectIDFromHex(textOf(v))
		switch all = append(all, v); {
		case v.Type == c.to, v.Type == bson.TypeArray:
		case c.to == bson.TypeObjectID && notHex == nil:
			all = append(all, bson.RawValue{Type: bson.TypeObjectID, Value: id[:]})
		case c.to == bson.TypeObjectID, isNull(v), v.Type == bson.TypeUndefined:
			all = append(all, c.fallbacks()...)
		case v.Type == bson.TypeObjectID, v.Type == bson.TypeInt32, v.Type == bson.TypeInt64:
			all = append(all, stringValue(Spell(v)))
		default:
			return nil, false
		}
	}
	return all, true
}

// mayFallBackTo reports whether any stored value at all may have become one of the results.
func (c conversion) mayFallBackTo(results []bson.RawValue) bool {
	return slices.ContainsFunc(c.fallbacks(), func(fallback bson.RawValue) bool {
		return slices.ContainsFunc(results, func(v bson.RawValue) bool { return Identity(v) == Identity(fallback) })
	})
}

// inputClauses returns queries for the values at a path that become one of the results without being equal to it.
func (c conversion) inputClauses(p path, results []bson.RawValue) []bson.D {
	inputs := newCandidates(part{field: p})
	for _, v := range results {
		switch {
		case c.to == bson.TypeObjectID && v.Type == bson.TypeObjectID:
			inputs.exact = append(inputs.exact, hexSpellings(v.ObjectID().Hex())...)
		case c.to == bson.TypeString && v.Type == bson.TypeString:
			inputs.acceptScalar(textOf(v))
			// Some versions of MongoDB spell only six digits of a double.
			if f, err := strconv.ParseFloat(textOf(v), 64); err == nil {
				const off = 1e-5
				inputs.ranges = append(inputs.ranges, bson.D{
					{Key: "$gte", Value: min(f*(1-off), f*(1+off))}, {Key: "$lte", Value: max(f*(1-off), f*(1+off))},
					{Key: "$type", Value: bson.A{"double", "decimal"}},
				})
			}
		}
	}
	return inputs.clauses()
}

// hexSpellings matches an id in any mix of cases. Each pattern is exact up to the first capital, so that an index
// serves it, which it would not do for one that ignores case.
func hexSpellings(lower string) bson.A {
	spellings := bson.A{lower}
	for i, digit := range lower {
		if digit >= 'a' {
			pattern := fmt.Sprintf("^%s%c(?i)%s$", lower[:i], unicode.ToUpper(digit), lower[i+1:])
			spellings = append(spellings, bson.Regex{Pattern: pattern})
		}
	}
	return spellings
}
