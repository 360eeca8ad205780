package check

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/driftless-sync/driftless/internal/mongoerr"
	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
)

// account is what MongoDB says of the user of a connection. Rights to write are read from it, since trying them would
// change something.
type account struct {
	Users      []struct{ User, DB string } `bson:"authenticatedUsers"`
	Privileges []struct {
		Resource struct {
			DB, Collection *string
			Any            bool `bson:"anyResource"`
		}
		Actions []string
	} `bson:"authenticatedUserPrivileges"`
}

func readAccount(ctx context.Context, client *mongo.Client) (account, error) {
	var reply struct {
		Account account `bson:"authInfo"`
	}
	err := admin(ctx, client, bson.D{{Key: "connectionStatus", Value: 1}, {Key: "showPrivileges", Value: true}}, &reply)
	return reply.Account, err
}

// may answers true without a login: a server that wants one refuses the reads that come first.
func (a account) may(action string, ns mapping.Namespace) bool {
	covers := func(granted *string, name string) bool { return granted != nil && (*granted == "" || *granted == name) }
	for _, p := range a.Privileges {
		if (p.Resource.Any || covers(p.Resource.DB, ns.DB) && covers(p.Resource.Collection, ns.Collection)) &&
			(slices.Contains(p.Actions, action) || slices.Contains(p.Actions, "anyAction")) {
			return true
		}
	}
	return len(a.Users) == 0
}

func (a account) grant(role, database string) string {
	if len(a.Users) == 0 {
		return "put a user and password in the URI; docs/privileges.md shows how to create the user"
	}
	return fmt.Sprintf("db.getSiblingDB(%s).grantRolesToUser(%s, [{role: %s, db: %s}])",
		literal(a.Users[0].DB), literal(a.Users[0].User), literal(role), literal(database))
}

// grantAction is for an action that no narrow built-in role has.
func (a account) grantAction(role, action string, on mapping.Namespace) string {
	return fmt.Sprintf(`db.getSiblingDB("admin").createRole({role: %s, roles: [], privileges: `+
		`[{resource: {db: %s, collection: %s}, actions: [%s]}]}); %s`,
		literal(role), literal(on.DB), literal(on.Collection), literal(action), a.grant(role, "admin"))
}

// stateRights reports whether the state can be read.
func (c *Checker) stateRights(ctx context.Context) (readable bool) {
	c.step(ctx, topicRights, "test the rights on the state", func(ctx context.Context) error {
		db := c.Clients.State
		user, err := readAccount(ctx, db.Client())
		if err != nil {
			return err
		}
		collections := state.NewStore(db, c.Config.Name).Namespaces(len(c.entries) > 0, len(c.Config.Embedders) > 0)
		_, err = db.Collection(collections[0].Collection).EstimatedDocumentCount(ctx)
		if readable = err == nil; !readable && !mongoerr.Unauthorized(err) {
			return err
		}
		var lacking []string
		for _, action := range []string{"find", "insert", "update", "remove", "createIndex"} {
			barred := func(ns mapping.Namespace) bool { return !user.may(action, ns) }
			if action == "find" && !readable || slices.ContainsFunc(collections, barred) {
				lacking = append(lacking, action)
			}
		}
		if len(lacking) == 0 {
			c.Add(OK, topicRights, "the state database "+db.Name()+" can be written", "")
		} else {
			c.Add(Error, topicRights, fmt.Sprintf("the user lacks %s on the state database %s",
				strings.Join(lacking, ", "), db.Name()), user.grant("readWrite", db.Name()))
		}
		return nil
	})
	return readable
}

// sourceRights opens the change stream that each lane would, and reports whether all could be opened.
func (c *Checker) sourceRights(ctx context.Context) bool {
	allowed := true
	return c.step(ctx, topicRights, "open a change stream", func(ctx context.Context) (err error) {
		if c.user, err = readAccount(ctx, c.Clients.Source); err != nil {
			return err
		}
		var streams [][]*target
		for _, sink := range c.Sinks {
			streams = append(streams, c.targetsIn(sink.Name))
		}
		for _, e := range c.entries {
			streams = append(streams, []*target{e.target})
		}
		for _, targets := range streams {
			databases := databasesOf(targets)
			if len(databases) == 0 {
				continue
			}
			watch, scope, fix := c.Clients.Source.Watch, "the whole cluster", c.user.grant("readAnyDatabase", "admin")
			if name := databases[0]; len(databases) == 1 && !strings.Contains(name, "*") {
				watch, scope, fix = c.Clients.Source.Database(name).Watch, "the database "+name, c.user.grant("read", name)
			}
			stream, err := watch(ctx, []bson.D{{{Key: "$changeStreamSplitLargeEvent", Value: bson.D{}}}},
				options.ChangeStream().SetBatchSize(0).SetShowExpandedEvents(true))
			switch {
			case mongoerr.Unauthorized(err):
				allowed = false
				c.Add(Error, topicRights, fmt.Sprintf("the user may not watch %s, which the mappings of %s need",
					scope, firstFew(databases)), fix)
			case err != nil:
				return err
			default:
				_ = stream.Close(ctx)
				c.Add(OK, topicRights, scope+" can be read and watched", "")
			}
		}
		return nil
	}) && allowed
}

func databasesOf(targets []*target) (databases []string) {
	for _, t := range targets {
		for _, pattern := range t.Patterns() {
			databases = append(databases, pattern.DB)
		}
	}
	slices.Sort(databases)
	return slices.Compact(databases)
}
