// Package scaffold writes a first config from a live database. It only reads MongoDB, and what
// kind of search server there is.
//
// The config loads as it is, and holds no password: one that was given is replaced by a variable.
package scaffold

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/driftless-sync/driftless/internal/config"
	"github.com/driftless-sync/driftless/internal/connect"
	"github.com/driftless-sync/driftless/mapping"
)

// Options are the flags of init. The addresses are config values, so they may hold ${NAME}.
type Options struct {
	// File is where the config will be, which is where relative paths start.
	File string
	URI  string
	// Database defaults to the one in the URI, and then to the only one there is.
	Database string
	// Search and Redis are the sinks. At least one is set.
	Search, Redis string
}

// Draft is a config that is yet to be saved.
type Draft struct {
	Text []byte
	// Mappings say where each collection goes.
	Mappings []string
	// Notes say what the user must do or know.
	Notes []string
}

// OptionError is a fault in the options, in words that name the flag.
type OptionError string

func (e OptionError) Error() string { return string(e) }

// Write samples the database and drafts its config. No error shows a password.
func Write(ctx context.Context, opts Options) (Draft, error) {
	cfg, err := opts.vet()
	if err != nil {
		return Draft{}, err
	}
	draft, err := write(ctx, opts, cfg)
	if _, ours := errors.AsType[OptionError](err); err != nil && !ours {
		err = errors.New(cfg.Redact(err.Error()))
	}
	return draft, err
}

func write(ctx context.Context, opts Options, cfg *config.Config) (Draft, error) {
	clients, err := connect.Open(cfg)
	if err != nil {
		return Draft{}, err
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		_ = clients.Close(ctx)
	}()
	if err := clients.Source.Ping(ctx, nil); err != nil {
		return Draft{}, fmt.Errorf("cannot connect to MongoDB; check --uri, and its authSource if it has a user: %w", err)
	}
	name := cmp.Or(opts.Database, databaseIn(cfg.Source.URI))
	if name == "" {
		if name, err = onlyDatabase(ctx, clients.Source, cfg.State.Database); err != nil {
			return Draft{}, err
		}
	}
	page := page{opts: opts, database: name}
	if err := page.survey(ctx, clients.Source.Database(name)); err != nil {
		return Draft{}, err
	}
	findJoins(ctx, clients.Source.Database(name), page.collections)
	if opts.Search != "" {
		support := sync.OnceValue(func() vectorSupport { return askVectorSupport(ctx, clients, cfg.Sinks[0]) })
		for _, c := range page.collections {
			c.mapVectors(support)
		}
	}
	// The variables are not set yet, so the text is vetted with the passwords still in it.
	if _, err := config.Parse(opts.File, page.render(), config.SearchType, config.RedisType); err != nil {
		return Draft{}, fmt.Errorf("the database %q gives no valid config: %w", name, err)
	}
	page.hidePasswords()
	text := page.render()
	return Draft{Text: text, Mappings: page.mappings, Notes: page.notes}, nil
}

// vet reads the addresses as a config would.
func (o Options) vet() (*config.Config, error) {
	type object = map[string]any
	sinks, entry := object{}, object{"collection": "a.b"}
	if o.Search != "" {
		sinks[config.Elasticsearch], entry[config.Elasticsearch] = object{"url": o.Search}, object{"index": "b"}
	}
	if o.Redis != "" {
		sinks[config.Redis], entry[config.Redis] = object{"url": o.Redis}, object{"key": "b:{{_id}}"}
	}
	text, err := json.Marshal(object{"source": object{"uri": o.URI}, "sinks": sinks, "mappings": []object{entry}})
	if err != nil {
		return nil, err
	}
	cfg, err := config.Parse(o.File, text, config.SearchType, config.RedisType)
	bad, ok := errors.AsType[*config.Error](err)
	if !ok {
		return cfg, err
	}
	var lines []string
	for _, problem := range bad.Problems() {
		flag := "--uri"
		if sink, ok := strings.CutPrefix(problem.Key, "sinks."); ok {
			sink, _, _ = strings.Cut(sink, ".")
			flag = "--" + sink
		}
		lines = append(lines, flag+": "+problem.Message)
	}
	return nil, OptionError(strings.Join(lines, "\n  "))
}

func onlyDatabase(ctx context.Context, client *mongo.Client, state string) (string, error) {
	names, err := client.ListDatabaseNames(ctx, bson.D{}, options.ListDatabases().SetAuthorizedDatabases(true))
	if err != nil {
		return "", fmt.Errorf("cannot list the databases; name one with --database: %w", err)
	}
	names = slices.DeleteFunc(names, func(name string) bool { return name == state || config.IsServerDatabase(name) })
	switch len(names) {
	case 0:
		return "", errors.New("MongoDB shows this user no database: insert a document first, or grant the role read")
	case 1:
		return names[0], nil
	}
	const most = 20
	return "", OptionError(fmt.Sprintf("say which database to sync with --database, such as one of %q",
		names[:min(len(names), most)]))
}

// survey samples every collection that can be synced.
func (p *page) survey(ctx context.Context, db *mongo.Database) error {
	all, err := mapping.Compile(mapping.Definition{
		Name: "all", Collections: []string{db.Name() + ".*"}, Key: "{{$collection}}{{_id}}", Format: mapping.FormatJSON,
	})
	if err != nil || strings.ContainsAny(db.Name(), "*.") {
		return OptionError(fmt.Sprintf("%q cannot be synced: name a database of your own with --database", db.Name()))
	}
	listed, err := db.ListCollectionSpecifications(ctx, bson.D{})
	if err != nil {
		return fmt.Errorf("cannot list the collections of %q, which needs the role read: %w", db.Name(), err)
	}
	slices.SortFunc(listed, func(a, b mongo.CollectionSpecification) int { return strings.Compare(a.Name, b.Name) })
	for _, spec := range listed {
		switch {
		case !all.Matches(mapping.Namespace{DB: db.Name(), Collection: spec.Name}):
		case spec.Type != "collection":
			p.notes = append(p.notes, fmt.Sprintf("%q is left out: a %s has no change stream", spec.Name, spec.Type))
		case strings.Contains(spec.Name, "*"):
			p.notes = append(p.notes, fmt.Sprintf("%q is left out: a config reads * as a wildcard", spec.Name))
		default:
			c, err := sample(ctx, db.Collection(spec.Name))
			if err != nil {
				return fmt.Errorf("cannot sample %q: %w", spec.Name, err)
			}
			p.collections = append(p.collections, c)
			if len(c.secrets) > 0 {
				p.notes = append(p.notes, fmt.Sprintf("%q has fields that look like secrets, which are excluded: %q",
					c.name, c.secrets))
			}
			if len(c.renames) > 0 && p.opts.Search != "" {
				p.notes = append(p.notes, fmt.Sprintf("%q has top-level keys that no index can hold, such as %q: "+
					"its pipeline renames them", c.name, c.renames[0].From))
			}
		}
	}
	if len(p.collections) == 0 {
		return fmt.Errorf("the database %q has no collection to sync: check the name, or insert a document first", db.Name())
	}
	return nil
}
