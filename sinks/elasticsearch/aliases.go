package elasticsearch

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/elastic/go-elasticsearch/v8/esapi"

	"github.com/driftless-sync/driftless/internal/retry"
	"github.com/driftless-sync/driftless/internal/sinkfacts"
	"github.com/driftless-sync/driftless/sinks"
)

// action is one step of an _aliases request.
type action map[string]object

var hiddenAlias = aliasProperties{"is_hidden": json.RawMessage("true")}

func addAlias(index, alias string, properties aliasProperties) action {
	add := object{"index": index, "alias": alias}
	for name, value := range properties {
		add[name] = value
	}
	return action{"add": add}
}

// removeAlias fails the whole request if the alias is not there.
func removeAlias(index, alias string) action {
	return action{"remove": {"index": index, "alias": alias, "must_exist": true}}
}

func removeIndex(index string) action { return action{"remove_index": {"index": index}} }

// commit applies all the actions, or none and fails with retry.ErrOvertaken if since v was read another writer has
// committed, or this one has for the same owner or alias. Lead commits too, so a writer whose term was current in v is
// still the leader when its actions apply.
func (w *writer) commit(ctx context.Context, v *view, actions []action) error {
	if len(actions) == 0 {
		return nil
	}
	return w.commitAlways(ctx, v, actions)
}

// aliasChange is one owner's part of a request.
type aliasChange struct {
	premise[string]
	actions []action
}

// commitAlways also commits no actions. That proves that v is current, and that no earlier commit can still land.
func (w *writer) commitAlways(ctx context.Context, v *view, actions []action) error {
	change := aliasChange{premise[string]{v.revision(), []string{"owner " + v.catalog.onlyOwner}}, actions}
	for _, a := range actions {
		if alias, adds := a["add"]["alias"].(string); adds {
			change.subjects = append(change.subjects, alias)
		}
	}
	return w.aliasRequests.send(change, func(changes []aliasChange) error {
		var premises []premise[string]
		var all []action
		for _, c := range changes {
			premises, all = append(premises, c.premise), append(all, c.actions...)
		}
		return w.aliasRevisions.compareAndSet(premises, func(from string) (string, error) {
			return w.sink.replaceRevision(ctx, from, all)
		})
	})
}

// revision has the revision aliases with spaces between. There is one, unless somebody has changed them by hand.
func (v *view) revision() string {
	return strings.Join(slices.DeleteFunc(slices.Sorted(maps.Keys(v.control.Aliases)), func(alias string) bool {
		return !strings.HasPrefix(alias, v.names.revisionPrefix())
	}), " ")
}

func (s *Sink) replaceRevision(ctx context.Context, from string, actions []action) (next string, _ error) {
	next = s.names.newRevision()
	all := []action{addAlias(s.names.control(), next, hiddenAlias)}
	for alias := range strings.FieldsSeq(from) {
		all = append(all, removeAlias(s.names.control(), alias))
	}
	if from != "" { // or else nothing may change until there is a revision to compare again
		all = append(all, actions...)
	}
	request := esapi.IndicesUpdateAliasesRequest{Body: jsonBody(object{"actions": all})}
	_, err := s.change(ctx, "change aliases", request)
	if k := kindOf(err); k == kindAliasMissing || k == kindGone || err == nil && from == "" {
		return "", retry.ErrOvertaken
	}
	return next, err
}

// termAliases gives the index an alias for each of the terms, in place of those of the partition's earlier ones.
func (x *index) termAliases(terms ...term) (actions []action) {
	for _, t := range terms {
		for _, earlier := range x.terms() {
			if earlier.partition == t.partition && earlier.number < t.number {
				actions = append(actions, removeAlias(x.name, earlier.alias(x.name)))
			}
		}
		if !x.has(t.alias(x.name)) {
			actions = append(actions, addAlias(x.name, t.alias(x.name), hiddenAlias))
		}
	}
	return actions
}

// foreignName is a public name that belongs to something else.
type foreignName struct {
	// what is "an index", "an alias" or "a data stream".
	what string
	// holders are the indexes, other than the owner's, that an alias points at.
	holders []string
}

const (
	foreignIndex  = "an index"
	foreignAlias  = "an alias"
	foreignStream = "a data stream"
)

func (c foreignName) explain(public string) string {
	what := c.what
	if c.what == foreignAlias {
		what += " of " + clip(strings.Join(c.holders, ", "), maxReasonBytes/2)
	}
	if c.what == foreignStream {
		return fmt.Sprintf("%q is %s: choose another index name", public, what)
	}
	return fmt.Sprintf("%q is %s: choose another index name, or claim this one with `resnapshot --take-over`",
		public, what)
}

// foreignNames finds those of the public names that are neither free nor the owner's.
func (s *Sink) foreignNames(
	ctx context.Context, v *view, owner string, names []string,
) (map[string]foreignName, error) {
	if len(names) == 0 {
		return nil, nil
	}
	first, last := slices.Min(names), slices.Max(names)
	common := 0
	for common < len(first) && first[common] == last[common] {
		common++
	}
	pattern := strings.ToValidUTF8(first[:common], "") + "*"
	var reply struct {
		Indices []struct{ Name string }
		Streams []struct{ Name string } `json:"data_streams"`
		Aliases []struct {
			Name    string
			Indices []string
		}
	}
	request := esapi.IndicesResolveIndexRequest{Name: []string{sinkfacts.InPath(pattern)}, ExpandWildcards: "all"}
	if err := s.call(ctx, "look up "+pattern, request, &reply); err != nil {
		return nil, err
	}
	taken := map[string]foreignName{}
	for _, x := range reply.Indices {
		taken[x.Name] = foreignName{what: foreignIndex}
	}
	for _, stream := range reply.Streams {
		taken[stream.Name] = foreignName{what: foreignStream}
	}
	for _, alias := range reply.Aliases {
		holders := slices.DeleteFunc(alias.Indices, func(name string) bool { return v.isOwnedBy(name, owner) })
		if len(holders) > 0 {
			taken[alias.Name] = foreignName{what: foreignAlias, holders: holders}
		}
	}
	foreign := map[string]foreignName{}
	for _, public := range names {
		c, ok := taken[public]
		if !ok {
			continue
		}
		if slices.ContainsFunc(c.holders, v.isNewerIndex) {
			return nil, retry.ErrOvertaken
		}
		foreign[public] = c
	}
	return foreign, nil
}

// refuseForeign fails with ErrNotOurs unless every name may be taken over.
func refuseForeign(foreign map[string]foreignName, takeOver bool) error {
	var refused []string
	for public, c := range foreign {
		if !takeOver || c.what == foreignStream {
			refused = append(refused, public)
		}
	}
	if len(refused) == 0 {
		return nil
	}
	first := slices.Min(refused)
	text := foreign[first].explain(first)
	if len(refused) > 1 {
		text += fmt.Sprintf(" (%d names are taken in all)", len(refused))
	}
	return fmt.Errorf("%w: %s", sinks.ErrNotOurs, text)
}
