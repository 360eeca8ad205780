package check

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/driftless-sync/driftless/internal/braces"
	"github.com/driftless-sync/driftless/internal/glob"
	"github.com/driftless-sync/driftless/internal/sinkfacts"
)

// infix is in the name of every index that holds this deployment's documents.
func (c *Checker) infix() string { return sinkfacts.IndexInfix(c.Config.Name) }

// resolved is an index, an alias or a data stream.
type resolved struct {
	Name string
	// Indices are those behind an alias.
	Indices []string
}

// names finds what others have put under the target's names. It is an error where a run would be held or would refuse
// documents, and a warning where that is still to come.
func (c *Checker) names(ctx context.Context, t *target) error {
	var reply struct {
		Indices, Aliases []resolved
		Streams          []resolved `json:"data_streams"`
	}
	path := "/_resolve/index/" + sinkfacts.InPath(braces.Prefix(t.Definition().Index)+"*") + "?expand_wildcards=all"
	if err := c.askSearch(ctx, path, "", &reply); errors.Is(err, forbidden) {
		return nil // searchRights has said so.
	} else if err != nil {
		return err
	}
	ours := func(index string) bool { return strings.Contains(index, c.infix()) }
	foreign := func(index string) bool { return !ours(index) }
	taken, streams := map[Level][]string{}, map[Level][]string{}
	for _, x := range slices.Concat(reply.Indices, reply.Aliases) {
		level := t.conflictLevel(x.Name)
		if level == OK || len(x.Indices) > 0 && !slices.ContainsFunc(x.Indices, foreign) {
			continue
		}
		if slices.ContainsFunc(x.Indices, ours) {
			c.Add(Warning, topicNames, fmt.Sprintf("the alias %s of mapping %s also points at %s, so its next rebuild "+
				"could not finish", x.Name, t.name, firstFew(slices.DeleteFunc(x.Indices, ours))),
				"remove the alias there with POST _aliases, and search both through an alias of your own")
			continue
		}
		taken[level] = append(taken[level], x.Name)
	}
	for _, stream := range reply.Streams {
		level := t.conflictLevel(stream.Name)
		streams[level] = append(streams[level], stream.Name)
	}

	const rename = "choose another elasticsearch.index"
	for _, outcome := range []struct {
		level Level
		verb  string
	}{{Error, "cannot"}, {Warning, "may be unable to"}} {
		effect := fmt.Sprintf("so mapping %s %s publish under that name", t.name, outcome.verb)
		if names := taken[outcome.level]; len(names) > 0 {
			c.Add(outcome.level, topicNames, fmt.Sprintf("Driftless did not create %s, %s", firstFew(names), effect),
				fmt.Sprintf("%s, or run `driftless resnapshot %s --take-over`, which moves an alias and DELETES an index",
					rename, shellWord(t.name)))
		}
		if names := streams[outcome.level]; len(names) > 0 {
			c.Add(outcome.level, topicNames, fmt.Sprintf("%s is a data stream, %s", firstFew(names), effect), rename)
		}
	}
	return nil
}

// conflictLevel is Error for an index name that the target needs now, Warning for one that its template may give,
// and else OK.
func (t *target) conflictLevel(name string) Level {
	template := t.Definition().Index
	if name == template || slices.ContainsFunc(t.samples, func(s sample) bool { return s.Index == name }) {
		return Error
	}
	// A pattern that starts with a field would fit every index of the cluster, so there only the samples count.
	fits := func(pattern string) bool { return !strings.HasPrefix(pattern, "*") && glob.Match(pattern, name) }
	if !strings.Contains(name, sinkfacts.IndexMark) && slices.ContainsFunc(t.patterns(template), fits) {
		return Warning
	}
	return OK
}
