package monstache

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/driftless-sync/driftless/internal/glob"
)

// rule is a regular expression that namespaces must match, or with exclude must not.
type rule struct {
	setting, expression string
	exclude             bool
	compiled            *regexp.Regexp
}

// scope is the namespaces that a list of patterns reaches under some rules.
type scope struct {
	patterns []string
	rules    []rule
}

func (s scope) holds(namespace string) bool {
	return slices.ContainsFunc(s.patterns, func(p string) bool { return covers(p, namespace) }) &&
		!slices.ContainsFunc(s.rules, func(r rule) bool { return r.compiled.MatchString(namespace) == r.exclude })
}

// scopes returns what Monstache copies and what it follows. Driftless does both for each collection.
func (c *converter) scopes() ([]scope, error) {
	var rules [2][]rule // for all, and for direct reads of everything
	for i, r := range []rule{
		{setting: "namespace-regex", expression: c.in.Include},
		{setting: "namespace-exclude-regex", expression: c.in.Exclude, exclude: true},
		{setting: "direct-read-dynamic-include-regex", expression: c.in.DirectReadInclude},
		{setting: "direct-read-dynamic-exclude-regex", expression: c.in.DirectReadExclude, exclude: true},
	} {
		var err error
		if r.compiled, err = regexp.Compile(r.expression); err != nil {
			return nil, fmt.Errorf("%s: %w", r.setting, err)
		}
		if r.expression != "" {
			rules[i/2] = append(rules[i/2], r)
		}
	}
	copied, followed := scope{patterns: asPatterns(c.in.DirectReads)}, scope{asPatterns(c.in.Streams), rules[0]}
	if slices.Contains(c.in.DirectReads, "") {
		copied.rules = slices.Concat(rules[0], rules[1])
	} else {
		for _, r := range rules[1] {
			c.note(r.setting, `left out: it has no effect unless direct-read-namespaces is [""]`)
		}
	}
	switch {
	case c.in.NoStreams:
		followed.patterns = nil
		c.note("disable-change-events", "use `driftless run --once` to copy, catch up and exit")
	case len(followed.patterns) > 0:
	case len(copied.patterns) == 0 || c.in.Include != "":
		followed.patterns = []string{"*.*"}
	default:
		for _, m := range c.in.Mapping {
			followed.patterns = append(followed.patterns, m.Namespace)
		}
		c.note("change-stream-namespaces", "not set, so Monstache also indexed changes to collections that the file "+
			"does not name: add any that you need")
	}
	return []scope{copied, followed}, nil
}

// asPatterns reads "" as everything and a bare name as a whole database.
func asPatterns(namespaces []string) []string {
	var patterns []string
	for _, namespace := range namespaces {
		if !strings.Contains(namespace, ".") && !isReference(namespace) {
			namespace = cmp.Or(namespace, "*") + ".*"
		}
		patterns = append(patterns, namespace)
	}
	return patterns
}

// narrow applies the rules to the patterns. It leaves a wildcard out rather than sync what a rule kept back.
func (c *converter) narrow(s scope) []string {
	patterns := s.patterns
	for _, r := range s.rules {
		var kept []string
		for _, pattern := range patterns {
			kept = append(kept, c.apply(r, pattern)...)
		}
		patterns = kept
	}
	return slices.DeleteFunc(slices.Clone(patterns), func(p string) bool {
		return !glob.IsWild(p) && !isReference(p) && !s.holds(p)
	})
}

func (c *converter) apply(r rule, pattern string) []string {
	if !glob.IsWild(pattern) {
		return []string{pattern}
	}
	wilds, loose, ok := wildcards(r.expression)
	database, collection, _ := strings.Cut(pattern, ".")
	var common []string
	for _, wild := range wilds {
		wildDB, wildCollection, _ := strings.Cut(wild, ".")
		if r.exclude && covers(wild, pattern) {
			return nil
		}
		commonDB, sureDB := glob.Intersect(database, wildDB)
		commonCollection, sureCollection := glob.Intersect(collection, wildCollection)
		if sureDB && commonDB == "" || sureCollection && commonCollection == "" {
			continue
		}
		ok = ok && sureDB && sureCollection && !r.exclude
		common = append(common, commonDB+"."+commonCollection)
	}
	switch {
	case !ok:
		c.note(r.setting, "not converted, since no wildcard says the same: %s is left out, so list the collections "+
			"that you want of it under collection", pattern)
		return nil
	case r.exclude:
		return []string{pattern}
	case loose:
		c.note(r.setting, "a bare . is read as the dot between database and collection")
	}
	return common
}
