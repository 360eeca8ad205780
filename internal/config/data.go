package config

import (
	"encoding/json"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// This file reads the parts of a config whose keys are not ours: filters, pipelines, index settings and mappings.

var (
	jsonNumber     = regexp.MustCompile(`^-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?$`)
	yamlInteger    = regexp.MustCompile(`^([+-]?\d+|0x[0-9a-fA-F]+|0o[0-7]+)$`)
	yamlFloat      = regexp.MustCompile(`^[+-]?(\.\d+|\d+(\.\d*)?)([eE][+-]?\d+)?$`)
	yamlNonFinite  = regexp.MustCompile(`^([+-]?\.(inf|Inf|INF)|\.(nan|NaN|NAN))$`)
	doubtfulNumber = regexp.MustCompile(`^[+-]?(0\d+|\d+(_\d+)+)$`)
	doubtfulBool   = regexp.MustCompile(`^(yes|Yes|YES|no|No|NO|on|On|ON|off|Off|OFF)$`)
	doubtfulFloat  = regexp.MustCompile(`^(NaN|[+-]?Infinity)$`)
	doubtfulDate   = regexp.MustCompile(`^\d{4}-\d\d-\d\d([Tt ]\d\d:\d\d.*)?$`)
	shellHelper    = regexp.MustCompile(`^(new )?(ObjectId|ISODate|Date|UUID|Number(Int|Long|Decimal))\(`)
)

// literal returns a scalar as a string, bool, int64 or float64. It refuses spellings on which YAML's versions
// disagree: a filter that silently compared the wrong type would select nothing.
func (d *decoder) literal(n *node) any {
	text := d.text(n)
	switch {
	case n.quoted:
	case text != n.text && text != "true" && text != "false" && !jsonNumber.MatchString(text):
		// What a variable holds is not YAML.
	case text == "true" || text == "True" || text == "TRUE":
		return true
	case text == "false" || text == "False" || text == "FALSE":
		return false
	case doubtfulBool.MatchString(text):
		d.fail(n, "yes, no, on and off could be a boolean or text here: write true or false, or quote the text")
	case doubtfulNumber.MatchString(text):
		d.fail(n,
			"digits with a leading 0 or an _ could be a number or text here: write the plain number, or quote the text")
	case yamlInteger.MatchString(text):
		value, err := strconv.ParseInt(text, 0, 64)
		if err != nil {
			d.fail(n, `does not fit a 64-bit integer: quote it for text, or write {$numberDecimal: "..."}`)
		}
		return value
	case yamlFloat.MatchString(text):
		value, err := strconv.ParseFloat(text, 64)
		if err != nil {
			d.fail(n, "is too large for a number: quote it for text")
			return text
		}
		return value
	case yamlNonFinite.MatchString(text):
		value, _ := strconv.ParseFloat(strings.Replace(text, ".", "", 1), 64)
		return value
	}
	return text
}

// isObject reports whether n is a map. Anything else that is set is a problem.
func (d *decoder) isObject(n *node, example string) bool {
	if n != nil && (n.kind == kindScalar || n.kind == kindList) {
		d.fail(n, "must be a map, such as "+example+", without quotes around it")
	}
	return n != nil && n.kind == kindMap
}

// jsonObject returns nil for a map that is absent or empty.
func (d *decoder) jsonObject(n *node, example string) json.RawMessage {
	if !d.isObject(n, example) || len(n.children) == 0 {
		return nil
	}
	return d.appendJSON(nil, n)
}

func (d *decoder) appendJSON(out []byte, n *node) []byte {
	switch n.kind {
	case kindMap, kindList:
		brackets := "[]"
		if n.kind == kindMap {
			brackets = "{}"
		}
		out = append(out, brackets[0])
		for i, child := range n.children {
			if i > 0 {
				out = append(out, ',')
			}
			if n.kind == kindMap {
				d.checkDataKey(child)
				key, _ := json.Marshal(child.key) //nolint:errchkjson // A string always encodes.
				out = append(append(out, key...), ':')
			}
			out = d.appendJSON(out, child)
		}
		return append(out, brackets[1])
	case kindScalar:
		if !n.quoted && jsonNumber.MatchString(n.text) {
			return append(out, n.text...)
		}
		if encoded, err := json.Marshal(d.literal(n)); err == nil {
			return append(out, encoded...)
		}
		d.fail(n, "JSON has no infinity or NaN")
	case kindNull, kindBroken:
	}
	return append(out, "null"...)
}

// checkDataKey catches {status:active}, which YAML reads as one key with no value.
func (d *decoder) checkDataKey(n *node) {
	switch {
	case n.lone:
		d.fail(n, loneKey)
	case strings.ContainsRune(n.key, 0):
		d.fail(n, "a key cannot hold a NUL character")
	case strings.HasPrefix(n.key, "\u00a0"):
		d.fail(n, "this line is indented with a no-break space: use plain spaces")
	}
}

// bsonDocument returns nil for a map that is absent, empty or faulty.
func (d *decoder) bsonDocument(n *node, example string) bson.Raw {
	if !d.isObject(n, example) || len(n.children) == 0 {
		return nil
	}
	before := d.failures
	document := d.bsonFields(n)
	if d.failures > before || n.holdsBroken() {
		return nil
	}
	raw, err := bson.Marshal(document)
	if err != nil {
		d.failf(n, "cannot be written as BSON: %v", err)
	}
	return raw
}

func (d *decoder) bsonFields(n *node) bson.D {
	fields := make(bson.D, 0, len(n.children))
	for _, child := range n.children {
		d.checkDataKey(child)
		fields = append(fields, bson.E{Key: child.key, Value: d.bsonValue(child)})
	}
	return fields
}

func (d *decoder) bsonValue(n *node) any {
	switch n.kind {
	case kindMap:
		if value, ok := d.extendedJSON(n); ok {
			return value
		}
		return d.bsonFields(n)
	case kindList:
		array := make(bson.A, 0, len(n.children))
		for _, item := range n.children {
			// In these lists MongoDB takes a regular expression but not the $regex operator.
			if item.child("$regex") != nil && (n.key == "$in" || n.key == "$nin" || n.key == "$all") {
				array = append(array, d.regex(item, "$regex", "$options"))
			} else {
				array = append(array, d.bsonValue(item))
			}
		}
		return array
	case kindScalar:
		return d.bsonScalar(n)
	case kindNull, kindBroken:
	}
	return nil
}

func (d *decoder) bsonScalar(n *node) any {
	switch {
	case n.quoted:
	case doubtfulDate.MatchString(n.text):
		d.fail(n, "could be a date or text here: write {$date: 2024-01-31} for a date, or quote the text")
	case doubtfulFloat.MatchString(n.text):
		d.fail(n, "could be a number or text here: write .nan, .inf or -.inf for a number, or quote the text")
	case shellHelper.MatchString(n.text):
		d.fail(n, `the shell's helpers are not YAML: write {$oid: "..."}, {$date: "..."} or {$numberLong: "..."}`)
	}
	value := d.literal(n)
	if integer, ok := value.(int64); ok && integer >= math.MinInt32 && integer <= math.MaxInt32 {
		return int32(integer)
	}
	return value
}

func (n *node) holdsBroken() bool {
	return n.kind == kindBroken || slices.ContainsFunc(n.children, (*node).holdsBroken)
}
