package config

import (
	"encoding/json"
	"strconv"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
)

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
