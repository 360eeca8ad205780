package elasticsearch

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/elastic/go-elasticsearch/v8/esapi"

	"github.com/driftless-sync/driftless/sinks"
)

// aliasProperties holds an alias's filter, routing and flags as the server gave them.
type aliasProperties map[string]json.RawMessage

// index is what the server says of one index.
type index struct {
	Aliases  map[string]aliasProperties
	Settings map[string]any
	Mappings struct {
		Meta struct {
			Marker json.RawMessage `json:"driftless"`
		} `json:"_meta"`
	}

	name       string
	public     string
	generation int64
	// marked means that the index has this deployment's marker, and the name that goes with it. Only then is owner set.
	marked bool
	owner  string
}

func (x *index) has(alias string) bool {
	_, ok := x.Aliases[alias]
	return ok
}

func (x *index) setting(name string) any { return x.Settings["index."+name] }

func (x *index) isClosed() bool { return x.setting("verified_before_close") == "true" }

func (x *index) isHidden() bool { return x.setting("hidden") == "true" }

// isReadOnly reports whether a block keeps the index's aliases and settings from changing, as well as its documents.
func (x *index) isReadOnly() bool {
	return x.setting("blocks.read_only") == "true" || x.setting("blocks.read_only_allow_delete") == "true"
}

// number returns a numeric setting, or 0.
func (x *index) number(name string) int {
	text, _ := x.setting(name).(string)
	n, _ := strconv.Atoi(text)
	return n
}

// uuid includes the history, because a restore over a closed index keeps the index's own UUID.
func (x *index) uuid() string {
	own, _ := x.setting("uuid").(string)
	history, _ := x.setting("history.uuid").(string)
	return strings.TrimSuffix(own+"/"+history, "/")
}

// terms lists the terms that can write to the index.
func (x *index) terms() []term {
	var terms []term
	for alias := range x.Aliases {
		if t, ok := parseTerm(x.name, alias); ok {
			terms = append(terms, t)
		}
	}
	return terms
}

// readAliases returns every alias but the write aliases: the public name, and those of users and templates.
func (x *index) readAliases() map[string]aliasProperties {
	aliases := maps.Clone(x.Aliases)
	for _, t := range x.terms() {
		delete(aliases, t.alias(x.name))
	}
	return aliases
}

// view is the deployment, or one owner's part of it, at one moment. The catalog is read first, so a listed index that
// is not here is lost.
type view struct {
	names   names
	catalog *catalog
	// patterns match the indexes in view. Unless those are all, isOthers tells the generations that are left out.
	patterns []string
	isOthers func(generation int64) bool
	// control is nil until the first Lead.
	control *index
	// indexes is by physical name.
	indexes map[string]*index
}

// readView reads a view in which the catalog lists every index that has been written to.
func (s *Sink) readView(ctx context.Context) (*view, error) {
	c, err := s.readCatalog(ctx)
	if err != nil {
		return nil, err
	}
	return s.readIndexes(ctx, c, s.names.patterns())
}

// readIndexes completes a view whose catalog has just been read.
func (s *Sink) readIndexes(ctx context.Context, c *catalog, patterns []string) (_ *view, err error) {
	for {
		var found map[string]*index
		if err := s.call(ctx, "list the indexes", esapi.IndicesGetRequest{
			Index: patterns, ExpandWildcards: "all", FlatSettings: new(true),
			FilterPath: []string{"*.aliases", "*.settings", "*.mappings._meta." + markerKey},
		}, &found); err != nil {
			return nil, err
		}
		v := s.newView(c, found)
		v.patterns = patterns
		if err := v.readMarkers(); err != nil {
			return nil, err
		}
		if !v.isAheadOfCatalog() {
			return v, nil
		}
		if c, err = s.readCatalog(ctx); err != nil || c.sequence == v.catalog.sequence {
			return v, err
		}
	}
}

// readLightView reads a view without markers and with few settings, so the server need not render every mapping.
func (s *Sink) readLightView(ctx context.Context) (*view, error) {
	c, err := s.readCatalog(ctx)
	if err != nil {
		return nil, err
	}
	var found, aliased map[string]*index
	if err := s.call(ctx, "list the indexes", esapi.IndicesGetSettingsRequest{
		Index: s.names.patterns(), ExpandWildcards: "all", FlatSettings: new(true),
		Name: []string{"index.uuid", "index.history.uuid", "index.blocks.*", "index.verified_before_close", "index.hidden"},
	}, &found); err != nil {
		return nil, err
	}
	request := esapi.IndicesGetAliasRequest{Index: s.names.patterns(), ExpandWildcards: "all"}
	if err := s.call(ctx, "list the aliases", request, &aliased); err != nil {
		return nil, err
	}
	for name, x := range found {
		if other := aliased[name]; x != nil && other != nil {
			x.Aliases = other.Aliases
		}
	}
	return s.newView(c, found), nil
}

func (s *Sink) newView(c *catalog, found map[string]*index) *view {
	v := &view{names: s.names, catalog: c, indexes: map[string]*index{}}
	for name, x := range found {
		if x == nil {
			continue
		}
		x.name = name
		if name == s.names.control() {
			v.control = x
		} else if public, generation, ok := s.names.parse(name); ok {
			x.public, x.generation = public, generation
			v.indexes[name] = x
		}
	}
	return v
}

func (v *view) readMarkers() error {
	for _, x := range v.all() {
		// A marker of another shape counts as none, unless its format says why.
		var m marker
		_ = json.Unmarshal(x.Mappings.Meta.Marker, &m)
		if m.Format > format {
			return fmt.Errorf("the index %s has storage format %d, and this version of Driftless reads format %d: "+
				"upgrade Driftless", x.name, m.Format, format)
		}
		if m == (marker{format, v.names.deployment, m.Owner, x.generation, x.public}) {
			x.marked, x.owner = true, m.Owner
		}
	}
	if v.control != nil && !v.control.marked {
		return fmt.Errorf("the index %s was not created by Driftless: delete it, or give the deployment another name",
			v.control.name)
	}
	return nil
}

func (v *view) isAheadOfCatalog() bool {
	for _, x := range v.indexes {
		if e := v.catalog.Generations[x.generation]; e != nil && !e.lists(x.public) && len(x.terms()) > 0 {
			return true
		}
	}
	return false
}

// all returns the control index and the physical ones, oldest generation first.
func (v *view) all() []*index {
	all := slices.SortedFunc(maps.Values(v.indexes), func(a, b *index) int {
		return cmp.Or(cmp.Compare(a.generation, b.generation), cmp.Compare(a.name, b.name))
	})
	if v.control != nil {
		all = append(all, v.control)
	}
	return all
}

func (v *view) highestTerm(partition int) int64 {
	var highest int64
	for _, x := range v.all() {
		for _, t := range x.terms() {
			if t.partition == partition {
				highest = max(highest, t.number)
			}
		}
	}
	return highest
}

func (v *view) isServing(generation int64) bool { return v.control.has(v.names.serving(generation)) }

// entry fails if the generation is not in the catalog.
func (v *view) entry(g sinks.Generation) (*generationEntry, error) {
	e := v.catalog.Generations[g.Number]
	if e == nil || e.Owner != g.Owner {
		return nil, fmt.Errorf("%w: generation %d was deleted or lost", sinks.ErrFenced, g.Number)
	}
	return e, nil
}

// members returns a generation's indexes by public name, and the names of those that were deleted or replaced.
func (v *view) members(generation int64) (members map[string]*index, lost []string) {
	members = map[string]*index{}
	for public, r := range cmp.Or(v.catalog.Generations[generation], &generationEntry{}).Indexes {
		switch x := v.indexes[v.names.physical(public, generation)]; {
		case r.Forgotten, r.Deleted && (x == nil || len(x.terms()) == 0):
		case x != nil && x.uuid() == r.UUID && !r.Deleted:
			members[public] = x
		default: // also a deleted one that is back with its write aliases, as from a backup
			lost = append(lost, public)
		}
	}
	return members, lost
}

// isOwnedBy reports whether the index of that name belongs to one of the owner's generations.
func (v *view) isOwnedBy(name, owner string) bool {
	x := v.indexes[name]
	return x != nil && x.marked && x.owner == owner
}

// others returns the indexes of the owner's generations but one.
func (v *view) others(owner string, but int64) []*index {
	return slices.DeleteFunc(v.all(), func(x *index) bool { return !v.isOwnedBy(x.name, owner) || x.generation == but })
}

// replacedBy returns the indexes that readers may see until a generation is published.
func (v *view) replacedBy(g sinks.Generation) []*index {
	return slices.DeleteFunc(v.others(g.Owner, g.Number), func(x *index) bool {
		return x.generation > g.Number && !v.isServing(x.generation)
	})
}

// isNewerIndex reports whether name is an index of this deployment that was created after the view was read.
func (v *view) isNewerIndex(name string) bool {
	_, generation, ours := v.names.parse(name)
	return ours && v.indexes[name] == nil && (v.isOthers == nil || !v.isOthers(generation))
}
