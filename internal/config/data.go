package config

import (
	"encoding/json"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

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

// wrappers maps each key of Extended JSON to what it takes. $regex and $type are missing: they are query operators.
var wrappers = map[string]string{
	"$date":              "a date such as 2024-01-31 or 2024-01-31T12:00:00Z, or milliseconds since 1970",
	"$oid":               "24 hex digits",
	"$numberInt":         "a 32-bit integer",
	"$numberLong":        "a 64-bit integer",
	"$numberDouble":      "a number, Infinity, -Infinity or NaN",
	"$numberDecimal":     "a number of up to 34 digits",
	"$uuid":              "a UUID with its hyphens",
	"$symbol":            "text",
	"$binary":            `{base64: "...", subType: "00"}`,
	"$timestamp":         "{t: SECONDS, i: INCREMENT}",
	"$regularExpression": `{pattern: "...", options: "i"}`,
	"$minKey":            "1",
	"$maxKey":            "1",
	"$undefined":         "true",
}

// extendedJSON converts a map such as {$oid: ...}, and reports false for any other map.
func (d *decoder) extendedJSON(n *node) (any, bool) {
	for _, inner := range n.children {
		takes, ok := wrappers[inner.key]
		if !ok {
			continue
		}
		if len(n.children) > 1 {
			d.failf(inner, "%s must be the only key in its map", inner.key)
			return nil, true
		}
		before := d.failures
		value, ok := d.unwrap(inner)
		if !ok && d.failures == before && !inner.holdsBroken() {
			d.fail(inner, "must be "+takes)
		}
		return value, true
	}
	return nil, false
}

func (d *decoder) unwrap(n *node) (any, bool) {
	var content any
	switch n.key {
	case "$date":
		return d.date(n)
	case "$regularExpression":
		return d.regex(n, "pattern", "options"), n.child("pattern") != nil
	case "$binary":
		content = map[string]string{"base64": d.word(n.child("base64")), "subType": d.word(n.child("subType"))}
	case "$timestamp", "$minKey", "$maxKey", "$undefined":
		content = json.RawMessage(d.appendJSON(nil, n))
	default:
		// These take text, also when it looks like a number.
		text := d.word(n)
		if text == "" {
			return nil, false
		}
		content = text
	}
	encoded, err := json.Marshal(map[string]map[string]any{"v": {n.key: content}})
	var decoded bson.D
	if err != nil || bson.UnmarshalExtJSON(encoded, false, &decoded) != nil {
		return nil, false
	}
	return decoded[0].Value, true
}

func (d *decoder) regex(n *node, patternKey, optionsKey string) bson.Regex {
	for _, child := range n.children {
		if child.key != patternKey && child.key != optionsKey {
			d.failf(child, "a regular expression has only %s and %s", patternKey, optionsKey)
		}
	}
	return bson.Regex{Pattern: d.text(n.child(patternKey)), Options: d.word(n.child(optionsKey))}
}

// A time without a zone is UTC. Parsing takes a fraction after the seconds in any case.
var dateLayouts = []string{
	time.RFC3339, "2006-01-02T15:04:05Z0700", "2006-01-02T15:04:05", "2006-01-02T15:04Z07:00", "2006-01-02T15:04",
	time.DateOnly,
}

func (d *decoder) date(n *node) (bson.DateTime, bool) {
	if long := n.child("$numberLong"); long != nil && len(n.children) == 1 {
		milliseconds, err := strconv.ParseInt(d.word(long), 10, 64)
		return bson.DateTime(milliseconds), err == nil
	}
	text := d.word(n)
	// 2024 and 20240131 are more likely dates than moments of 1 January 1970.
	if milliseconds, err := strconv.ParseInt(text, 10, 64); err == nil {
		return bson.DateTime(milliseconds), len(text) != len("2024") && len(text) != len("20240131")
	}
	text = strings.ReplaceAll(strings.Replace(strings.ToUpper(text), " ", "T", 1), " ", "")
	for _, layout := range dateLayouts {
		if moment, err := time.Parse(layout, text); err == nil {
			return bson.NewDateTimeFromTime(moment), true
		}
	}
	return 0, false
}
