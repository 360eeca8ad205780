package check

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/driftless-sync/driftless/internal/braces"
	"github.com/driftless-sync/driftless/internal/config"
	"github.com/driftless-sync/driftless/internal/glob"
	"github.com/driftless-sync/driftless/internal/sinkfacts"
	"github.com/driftless-sync/driftless/sinks"
)

// grant is one entry of an Elasticsearch role.
type grant struct {
	Names      []string `json:"names"`
	Privileges []string `json:"privileges"`
}

func roleFix(grants ...grant) string {
	return `give the user this role: PUT _security/role/driftless {"indices": ` + literal(grants) + `}`
}

// lackingRights returns the names on which the user lacks a privilege. Only Elasticsearch with security on answers.
func (c *Checker) lackingRights(ctx context.Context, g grant) (names []string, answered bool) {
	var reply struct{ Index map[string]map[string]bool }
	if c.askSearch(ctx, "/_security/user/_has_privileges", `{"index": [`+literal(g)+`]}`, &reply) != nil {
		return nil, false
	}
	for _, name := range g.Names {
		if slices.ContainsFunc(g.Privileges, func(privilege string) bool { return !reply.Index[name][privilege] }) {
			names = append(names, name)
		}
	}
	return names, true
}

// ownNames returns the fewest patterns that cover all that the deployment creates.
func (c *Checker) ownNames() []string {
	all := []string{sinkfacts.ControlPrefix(c.Config.Name) + "*"}
	for _, t := range c.targetsIn(c.Sink.Name) {
		all = append(all, braces.Prefix(t.Definition().Index)+"*")
	}
	slices.Sort(all)
	return slices.DeleteFunc(slices.Compact(slices.Clone(all)), func(narrow string) bool {
		return slices.ContainsFunc(all, func(wide string) bool { return wide != narrow && glob.Match(wide, narrow) })
	})
}

func (c *Checker) searchRights(ctx context.Context) error {
	own := grant{c.ownNames(), []string{"manage", "read", "write"}}
	lacking, answered := c.lackingRights(ctx, own)
	_, err := c.Sink.Store.Survey(ctx, 0)
	switch sink := c.Sink.Settings.(*config.SearchSink); {
	case len(lacking) > 0:
		c.Add(Error, topicRights, "the search user lacks manage, read or write on "+firstFew(lacking), roleFix(own))
	case errors.Is(err, sinks.ErrDenied):
		c.Add(Error, topicRights, err.Error(),
			"grant the privileges in docs/privileges.md on "+strings.Join(own.Names, ", "))
	case err != nil:
		return err
	case answered:
		c.Add(OK, topicRights, "the search user may manage, read and write our indexes", "")
		return c.aliasRights(ctx, own)
	case sink.Username != "" || sink.APIKey != "" || sink.AWS != nil || sink.TLS != nil:
		c.Add(Note, topicRights, "the search server does not tell whether the user may write", "driftless run --once")
	}
	return nil
}

// aliasRights covers the aliases that others have put on our indexes, which each rebuild must move.
func (c *Checker) aliasRights(ctx context.Context, own grant) error {
	var indexes map[string]struct{ Aliases map[string]struct{} }
	// _alias would leave out the very ones that the user has no right to.
	path := "/" + sinkfacts.InPath("*"+c.infix()+"*") + "?expand_wildcards=all&features=aliases"
	if err := c.askSearch(ctx, path, "", &indexes); err != nil {
		return err
	}
	carried := map[string]bool{}
	for _, index := range indexes {
		for alias := range index.Aliases {
			if !slices.ContainsFunc(own.Names, func(pattern string) bool { return glob.Match(pattern, alias) }) {
				carried[alias] = true
			}
		}
	}
	if len(carried) == 0 {
		return nil
	}
	theirs := grant{slices.Sorted(maps.Keys(carried)), []string{"manage"}}
	if lacking, _ := c.lackingRights(ctx, theirs); len(lacking) > 0 {
		c.Add(Warning, topicRights, fmt.Sprintf("the search user lacks manage on %s, an alias of our indexes that the "+
			"next rebuild must move", firstFew(lacking)), roleFix(own, theirs))
	}
	return nil
}
