package mapping

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/driftless-sync/driftless/internal/braces"
)

const (
	variableDB         = "$db"
	variableCollection = "$collection"

	functionLower   = "lower"
	functionDate    = "date"
	functionDefault = "default"
	functionTyped   = "typed"
	functionEach    = "each"

	maxTemplateBytes = 4096
	eachIsForSets    = "each is only for the key of a Redis set or zset"
)

type template []part

// part is one of three things: literal text, a variable or a field.
type part struct {
	literal  string
	variable string
	field    path
	// calls has each function at most once, and date before any that makes text.
	calls []call
	// readsDottedKeys lets a key such as "a.b" stand in for a missing field b inside a.
	readsDottedKeys bool
}

type call struct{ function, argument string }

func (p part) argument(function string) (argument string, called bool) {
	for _, c := range p.calls {
		if c.function == function {
			return c.argument, true
		}
	}
	return "", false
}

func (p part) has(function string) bool {
	_, called := p.argument(function)
	return called
}

func parseTemplate(text string) (template, error) {
	if len(text) > maxTemplateBytes {
		return nil, fmt.Errorf("the template is longer than %d bytes: shorten it", maxTemplateBytes)
	}
	if !utf8.ValidString(text) {
		return nil, errors.New("the template is not valid UTF-8")
	}
	pieces, err := braces.Split(text)
	if err != nil {
		return nil, err
	}
	var t template
	for _, piece := range pieces {
		p := part{literal: piece.Literal}
		if piece.Groups != nil {
			if p, err = parseAction(piece.Groups); err != nil {
				return nil, err
			}
		}
		t = append(t, p)
	}
	return t, nil
}

func parseAction(groups [][]braces.Word) (p part, err error) {
	if len(groups[0]) != 1 {
		return p, errors.New(`a {{...}} starts with one field, and a | comes before each function, as in ` +
			`{{sku | lower}}; put a field name that has spaces in double quotes`)
	}
	switch name := groups[0][0].Text; {
	case name == variableDB || name == variableCollection:
		p.variable = name
	case strings.HasPrefix(name, "$"):
		return p, fmt.Errorf("%q is unknown: the variables are $db and $collection, and a field takes no $", name)
	case strings.HasPrefix(name, "."):
		return p, fmt.Errorf("%q starts with a dot: write a field as {{brand.name}}", name)
	default:
		if p.field, err = parsePath(name); err != nil {
			return p, err
		}
	}
	for _, group := range groups[1:] {
		c, err := parseCall(group)
		switch {
		case err != nil:
			return p, err
		case p.has(c.function):
			return p, fmt.Errorf("%s is used twice in one {{...}}: remove one", c.function)
		case c.function == functionEach && (p.field == nil || len(p.calls) > 0):
			return p, errors.New("each needs an array: put it straight after a field, as in {{tags | each | lower}}")
		case c.function == functionDate && (p.field == nil || p.has(functionLower) || p.has(functionTyped)):
			return p, errors.New(`date needs a date and gets text: put it straight after a field, ` +
				`as in {{created | date "2006-01"}}`)
		}
		p.calls = append(p.calls, c)
	}
	return p, nil
}

func parseCall(words []braces.Word) (call, error) {
	if len(words) == 0 {
		return call{}, errors.New("a | has no function after it: add lower, date, default or typed")
	}
	c := call{function: words[0].Text}
	switch c.function {
	case functionLower, functionTyped, functionEach:
		if len(words) > 1 {
			return c, fmt.Errorf("%s takes no argument: put a | before the next function", c.function)
		}
	case functionDate, functionDefault:
		if len(words) != 2 || !words[1].Quoted {
			return c, fmt.Errorf(`%s takes one text in double quotes, `+
				`as in {{created | date "2006-01" | default "none"}}`, c.function)
		}
		c.argument = words[1].Text
		if c.function == functionDate && sampleTimes[0].Format(c.argument) == sampleTimes[1].Format(c.argument) {
			return c, fmt.Errorf(`the layout %q holds no part of a date: write how 2 January 2006, 15:04:05 `+
				`should look, such as "2006-01" for the month`, c.argument)
		}
	default:
		return c, fmt.Errorf("the function %q is unknown: use lower, date, default, typed or each", c.function)
	}
	return c, nil
}

// compileTemplate reports the problems of the template under a field. Only the key of a set may have each.
func (m *Mapping) compileTemplate(field, text string, problems *problemList) (t template, ok bool) {
	t, err := parseTemplate(text)
	switch at := t.eachAt(); {
	case err != nil:
		problems.add(field, "%v", err)
	case at >= 0 && (field != "key" || m.def.Format != FormatMember):
		problems.add(field, eachIsForSets)
	case at >= 0 && t[at+1:].eachAt() >= 0:
		problems.add(field, "only one field can have each: use one mapping for each array")
	default:
		return t, true
	}
	return nil, false
}

func (t template) eachAt() int {
	return slices.IndexFunc(t, func(p part) bool { return p.has(functionEach) })
}

// sampleTimes show what a layout keeps of a time. They differ in every part, and in the width of every part that a
// layout may leave unpadded. The first has a year that two digits do not give back.
var sampleTimes = [...]time.Time{
	time.Date(1931, time.November, 25, 22, 47, 38, 123e6, time.UTC),
	time.Date(2004, time.May, 3, 4, 6, 7, 0, time.UTC),
}

// fieldsOf returns the paths that the templates read, without repeats.
func fieldsOf(templates ...template) (paths []path) {
	for _, p := range slices.Concat(templates...) {
		if p.field != nil && !slices.ContainsFunc(paths, func(q path) bool { return slices.Equal(p.field, q) }) {
			paths = append(paths, p.field)
		}
	}
	return paths
}
