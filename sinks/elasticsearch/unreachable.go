package elasticsearch

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/driftless-sync/driftless/internal/retry"
	"github.com/driftless-sync/driftless/sinks"
)

// Unreachable implements [sinks.Auditor]. Each public name must be a plain alias of the generation's index alone.
func (s *Sink) Unreachable(ctx context.Context, g sinks.Generation) (found []sinks.Unreachable, err error) {
	err = retry.WhileOvertaken(ctx, func() error {
		found = nil
		v, err := s.readView(ctx)
		if err != nil {
			return err
		}
		members := map[string]*index{}
		for _, x := range v.all() {
			if x.generation == g.Number {
				members[x.public] = x
			} else if x.generation > g.Number && v.isOwnedBy(x.name, g.Owner) && x.has(x.public) {
				return fmt.Errorf("%s is being published in its place: let `driftless run` finish that", x.name)
			}
		}
		names := slices.Sorted(maps.Keys(members))
		foreign, err := s.foreignNames(ctx, v, g.Owner, names)
		for _, public := range names {
			x := members[public]
			if problem := x.whyUnreachable(foreign[public]); problem != "" {
				found = append(found, sinks.Unreachable{Index: public, Problem: problem, Hidden: !x.has(public)})
			}
		}
		return err
	})
	return found, err
}

func (x *index) whyUnreachable(other foreignName) string {
	switch alias := x.Aliases[x.public]; {
	case !x.has(x.public) && other.what != "":
		return fmt.Sprintf("searches do not reach %s, since %s", x.name, other.explain(x.public))
	case !x.has(x.public):
		return fmt.Sprintf("a search of %q finds nothing, since %s has lost that alias: "+
			"`driftless run` puts it back unless `status` says that the mapping is held", x.public, x.name)
	case other.what != "":
		return fmt.Sprintf("a search of %q also finds the documents of %s: remove the alias there",
			x.public, other.holders[0])
	case alias["filter"] != nil || alias["search_routing"] != nil:
		return fmt.Sprintf("a search of %q finds only a part of %s, since the alias has a filter or a routing: "+
			"put those on an alias of your own", x.public, x.name)
	}
	return ""
}
