package config

import (
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// The readers in this file take nil, null and empty text as "not set". Their messages never repeat the value, which
// may have come from a secret.

func (d *decoder) text(n *node) string {
	switch {
	case n == nil:
	case n.kind == kindList:
		d.fail(n, "must be a single value, not a list; quote a value that starts with [")
	case n.kind == kindMap:
		d.fail(n, "must be a single value, not a map; quote a value that starts with {")
	case n.kind == kindScalar:
		text, errs := d.substitute(n.text, 0)
		for _, err := range errs {
			d.fail(n, err.Error())
		}
		switch {
		case len(errs) > 0:
			n.kind = kindBroken
		case !n.quoted && curlyQuoted.MatchString(n.text):
			d.fail(n, `has curly quotes: use straight ones (")`)
		default:
			return text
		}
	}
	return ""
}

// curlyQuoted matches the quotes of a word processor, which YAML would keep as part of the value.
var curlyQuoted = regexp.MustCompile(`^[“”„‘’].*[“”‘’]$`)

// word is text without the space around it.
func (d *decoder) word(n *node) string { return strings.TrimSpace(d.text(n)) }

// items takes a single value as a list of one.
func items(n *node) []*node {
	switch {
	case n == nil || n.kind == kindNull:
		return nil
	case n.kind == kindList:
		return n.children
	}
	return []*node{n}
}

// names reads a list of fields or collections.
func (d *decoder) names(n *node) []string {
	var names []string
	for _, item := range items(n) {
		before := d.failures
		switch name := d.text(item); {
		case item.kind == kindBroken || d.failures > before:
		case item == n && strings.Contains(name, ","):
			d.fail(n, "holds a comma: write a list as [a, b]")
		case name != "":
			names = append(names, name)
		case item != n:
			d.fail(item, "is empty")
		}
	}
	return names
}

// someNames is names for a list that may be absent but not empty.
func (d *decoder) someNames(n *node, advice string) []string {
	before := d.failures
	names := d.names(n)
	if n != nil && len(names) == 0 && d.failures == before && !n.holdsBroken() {
		d.fail(n, "is empty: "+advice)
	}
	return names
}

func (d *decoder) boolean(n *node) bool {
	switch strings.ToLower(d.word(n)) {
	case "true", "yes", "y", "on", "1":
		return true
	case "false", "no", "n", "off", "0", "":
	default:
		d.fail(n, "must be true or false")
	}
	return false
}

var wholeNumber = regexp.MustCompile(`^[+-]?\d+(_\d+)*(\.0{1,2})?([eE]\+?\d+)?$`)

func (d *decoder) integer(n *node, fallback, least, most int) int {
	text := d.word(n)
	if text == "" {
		return fallback
	}
	value, err := strconv.ParseFloat(strings.ReplaceAll(text, "_", ""), 64)
	if err != nil || !wholeNumber.MatchString(text) || value < float64(least) || value > float64(most) {
		d.failf(n, "must be a whole number from %d to %d, written in digits only", least, most)
		return fallback
	}
	return int(value)
}

var percentage = regexp.MustCompile(`^(\d+(?:\.\d+)?) *%$`)

// percentage insists on the sign, as 0.5 could mean a half or half a percent.
func (d *decoder) percentage(n *node) *float64 {
	text := d.word(n)
	if match := percentage.FindStringSubmatch(text); match != nil {
		if value, err := strconv.ParseFloat(match[1], 64); err == nil && value <= 100 {
			return &value
		}
	}
	if text != "" {
		d.fail(n, "must be a percentage from 0% to 100%, with its sign, such as 50%")
	}
	return nil
}

// choice reads one of the choices, of which the first is the default.
func (d *decoder) choice(n *node, choices ...string) string {
	text := d.word(n)
	for _, choice := range choices {
		if text == "" || squash(text) == squash(choice) {
			return choice
		}
	}
	last := len(choices) - 1
	d.failf(n, "must be %s or %s", strings.Join(choices[:last], ", "), choices[last])
	return choices[0]
}

// duration reads a length of time of at least least. If fallback is 0, the setting can be turned off with 0.
func (d *decoder) duration(n *node, fallback, least time.Duration) time.Duration {
	text := d.word(n)
	if text == "" {
		return fallback
	}
	value, ok := parseDuration(text)
	switch {
	case !ok:
		d.fail(n, "must be a length of time such as 500ms, 90s, 15m, 24h or 7d, or a number of seconds")
	case value < least && (value != 0 || fallback != 0):
		d.failf(n, "must be at least %s", least)
	default:
		return value
	}
	return fallback
}

var (
	durationPart = regexp.MustCompile(`^(\d+(?:\.\d+)?) *([A-Za-z]*) *`)
	units        = map[string]time.Duration{
		"ms": time.Millisecond, "millisecond": time.Millisecond,
		"s": time.Second, "sec": time.Second, "second": time.Second,
		"m": time.Minute, "min": time.Minute, "minute": time.Minute,
		"h": time.Hour, "hr": time.Hour, "hour": time.Hour,
		"d": 24 * time.Hour, "day": 24 * time.Hour,
		"w": 7 * 24 * time.Hour, "week": 7 * 24 * time.Hour,
	}
)

func parseDuration(text string) (time.Duration, bool) {
	if wholeNumber.MatchString(text) {
		text = strings.ReplaceAll(text, "_", "")
	}
	total := 0.0
	for rest := text; rest != ""; {
		part := durationPart.FindStringSubmatch(rest)
		// M may mean minutes or months.
		if part == nil || part[2] == "M" {
			return 0, false
		}
		name := strings.ToLower(part[2])
		if part[0] == text && name == "" {
			name = "s"
		} else if len(name) > 2 {
			name = strings.TrimSuffix(name, "s")
		}
		count, err := strconv.ParseFloat(part[1], 64)
		if err != nil || units[name] == 0 {
			return 0, false
		}
		total += count * float64(units[name])
		rest = rest[len(part[0]):]
	}
	return time.Duration(math.Round(total)), total < math.MaxInt64
}
