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
	return anyCovers(s.patterns, namespace) &&
		!slices.ContainsFunc(s.rules, func(r rule) bool { return r.compiled.MatchString(namespace) == r.exclude })
}

// scopes returns what Monstache copies and what it follows. Driftless does both for each collection.
func (c *converter) scopes() (copied, followed scope, err error) {
	var rules [2][]rule // for all, and for direct reads of everything
	for i, r := range []rule{
		{setting: "namespace-regex", expression: c.in.Include},
		{setting: "namespace-exclude-regex", expression: c.in.Exclude, exclude: true},
		{setting: "direct-read-dynamic-include-regex", expression: c.in.DirectReadInclude},
		{setting: "direct-read-dynamic-exclude-regex", expression: c.in.DirectReadExclude, exclude: true},
	} {
		if r.compiled, err = regexp.Compile(r.expression); err != nil {
			return copied, followed, fmt.Errorf("%s: %w", r.setting, err)
		}
		if r.expression != "" {
			rules[i/2] = append(rules[i/2], r)
		}
	}
	copied, followed = scope{patterns: asPatterns(c.in.DirectReads)}, scope{asPatterns(c.in.Streams), rules[0]}
	if slices.Contains(c.in.DirectReads, "") { // Monstache reads a collection that is listed whatever the rules say.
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
		for _, r := range c.in.Relate {
			followed.patterns = append(followed.patterns, r.Namespace)
		}
		followed.patterns = slices.DeleteFunc(followed.patterns, func(p string) bool { return !isName(p) })
		c.note("change-stream-namespaces", "not set, so Monstache also indexed changes to collections that the file "+
			"does not name: add any that you need")
	}
	return copied, followed, nil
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

// isName reports whether a namespace can name one collection. Old files select test.$cmd to see drops.
func isName(namespace string) bool {
	database, collection, _ := strings.Cut(namespace, ".")
	return isReference(namespace) || database != "" && collection != "" && !strings.ContainsAny(namespace, "*$")
}

// unclear is a wildcard of which less may be synced than Monstache did, because of a setting.
type unclear struct{ setting, pattern string }

// narrow applies the rules to the patterns. It leaves a wildcard out rather than sync what a rule kept back.
func (c *converter) narrow(s scope) (patterns, except []string) {
	patterns = s.patterns
	for _, r := range s.rules {
		wilds, loose, ok := wildcards(r.expression)
		var kept []string
		for _, pattern := range patterns {
			if !glob.IsWild(pattern) {
				kept = append(kept, pattern)
				continue
			}
			common, sure := intersect(pattern, wilds)
			if !ok || !sure && !r.exclude {
				c.unclear = append(c.unclear, unclear{r.setting, pattern})
			} else if loose {
				c.note(r.setting, "a bare . is read as the dot between database and collection")
			}
			if !r.exclude {
				kept = append(kept, common...)
			} else if ok && !anyCovers(wilds, pattern) {
				kept, except = append(kept, pattern), append(except, wilds...)
			}
		}
		patterns = kept
	}
	return slices.DeleteFunc(slices.Clone(patterns), func(p string) bool {
		return strings.Contains(p, "$") || !glob.IsWild(p) && !isReference(p) && !s.holds(p)
	}), except
}

// intersect returns patterns for what the pattern shares with the others. sure is false if they may share more.
func intersect(pattern string, others []string) (common []string, sure bool) {
	sure = true
	database, collection, _ := strings.Cut(pattern, ".")
	for _, other := range others {
		otherDB, otherCollection, _ := strings.Cut(other, ".")
		commonDB, sureDB := glob.Intersect(database, otherDB)
		commonCollection, sureCollection := glob.Intersect(collection, otherCollection)
		if commonDB != "" && commonCollection != "" {
			common = append(common, commonDB+"."+commonCollection)
		} else if (commonDB != "" || !sureDB) && (commonCollection != "" || !sureCollection) {
			sure = false
		}
	}
	return common, sure
}

// overlaps reports whether some namespace fits the pattern and one of the others.
func overlaps(pattern string, others []string) bool {
	common, sure := intersect(pattern, others)
	return len(common) > 0 || !sure
}
