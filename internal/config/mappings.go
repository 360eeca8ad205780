package config

import (
	"cmp"
	"errors"
	"math"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/hashicorp/go-multierror"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/braces"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/sinks/elasticsearch"
)

const (
	defaultMaxIndexes = 1000
	// MaxMappings is sync.MaxMappings, checked before each mapping is compared with every other.
	MaxMappings = 1000
)

func (d *decoder) mappings(n *node, cfg *Config, hasEvents bool) {
	if n != nil && len(items(n)) == 0 && !hasEvents {
		d.fail(n, "is empty: list at least one collection to sync")
	}
	cfg.definitions = map[string][]mapping.Definition{}
	if len(items(n)) > MaxMappings {
		d.failf(n, "has %d entries, and the limit is %d: let one mapping take several collections with a wildcard, "+
			"or split them among deployments", len(items(n)), MaxMappings)
		return
	}
	named := map[string]int{}
	owners := map[string]claims{}
	for _, item := range items(n) {
		s := d.section(item)
		shape := d.shape(s)
		shape.Embed = d.embeddings(s.get("embed"), cfg.Embedders)
		d.keepOffState(s.get("collection"), shape.Collections, cfg)
		if first, taken := named[shape.Name]; taken && shape.Name != "" {
			d.failf(cmp.Or(s.get("name"), item), "the mapping on line %d is also named %q: give each its own name",
				first, shape.Name)
		} else {
			named[shape.Name] = item.line
		}
		cfg.mappingNames = append(cfg.mappingNames, shape.Name)

		s.needsSink = "this mapping has no sink: add elasticsearch with an index, redis with a key, or both"
		for _, kind := range d.types {
			if kind.ReadTarget == nil || s.get(kind.Name) == nil {
				continue
			}
			s.needsSink = ""
			target := Section{d.section(s.get(kind.Name))}
			definition := kind.ReadTarget(target, shape)
			d.compile(definition, item, target.node)
			for _, sink := range d.sinksOf(target, kind.Name, cfg.Sinks) {
				if owners[sink] == nil {
					owners[sink] = claims{}
				}
				template := definition.Key
				if definition.Format == mapping.FormatSearch {
					template = definition.Index
				} else if template != "" && definition.Format == mapping.FormatMember {
					template += " " + definition.Member
				}
				d.claim(owners[sink], target.node.child(kind.Claims), template, definition)
				cfg.definitions[sink] = append(cfg.definitions[sink], definition)
			}
		}
		if s.needsSink != "" {
			shape.Format = mapping.FormatJSON
			d.compile(shape, item, nil)
		}
	}
}

// documents reads the keys that a mapping and an entry of events both have.
func (d *decoder) documents(s *section) mapping.Definition {
	const advice = "name the source as database.collection"
	shape := mapping.Definition{Collections: d.someNames(s.require("collection", advice), advice)}
	shape.Except = d.names(s.get("except"))
	shape.Name = d.word(s.get("name"))
	if strings.ContainsFunc(shape.Name, unicode.IsControl) {
		d.fail(s.get("name"), "must be one line of text")
	}
	// Sorted, so that reordering the list does not rename the mapping.
	shape.Name = cmp.Or(shape.Name, strings.Join(slices.Sorted(slices.Values(shape.Collections)), ","))
	shape.Include = d.someNames(s.get("include"), "list the fields to keep, or remove it to keep all")
	shape.Exclude = d.names(s.get("exclude"))
	return shape
}

// shape reads the part of a mapping that all its sinks share.
func (d *decoder) shape(s *section) mapping.Definition {
	shape := d.documents(s)
	shape.Filter = d.bsonDocument(s.get("filter"), "{status: active}")
	shape.Pipeline = d.pipeline(s.get("pipeline"))
	if rename := s.get("rename"); d.isObject(rename, "{old: new}") {
		for _, field := range rename.children {
			shape.Rename = append(shape.Rename, mapping.Rename{From: field.key, To: d.text(field)})
		}
	}
	shape.KeepOnDrop = d.choice(s.get("on_drop"), "clear", "keep") == "keep"
	shape.UniqueIDs = d.boolean(s.get("unique_ids"))
	shape.ManualPublish = d.choice(s.get("publish"), "auto", "manual") == "manual"
	shape.MaxShrink = d.percentage(s.get("max_shrink"))
	shape.KeepPrevious = d.duration(s.get("keep_previous"), 0, time.Second)
	return shape
}

func (d *decoder) pipeline(n *node) []bson.Raw {
	var stages []bson.Raw
	for _, item := range items(n) {
		if item.kind == kindNull || item.kind == kindMap && len(item.children) != 1 {
			d.fail(item, "a stage has exactly one key, such as $lookup: start each stage with its own -, "+
				"and indent its settings further")
		} else if stage := d.bsonDocument(item, "{$set: {total: 1}}"); stage != nil {
			stages = append(stages, stage)
		}
	}
	if len(stages) < len(items(n)) {
		// The rest of a faulty pipeline would only raise false alarms.
		return nil
	}
	return stages
}

func readSearchTarget(s Section, definition mapping.Definition) mapping.Definition {
	d := s.decoder
	definition.Format = mapping.FormatSearch
	definition.Index = s.Text("index", "name the index, as in index: products")
	definition.Key = cmp.Or(d.text(s.get("id")), "{{_id}}")
	definition.Routing = d.text(s.get("routing"))
	definition.ForgetDeletedIndexes = d.choice(s.get("on_index_deleted"), "refill", "forget") == "forget"
	if definition.ForgetDeletedIndexes && definition.Index != "" && braces.Static(definition.Index) {
		d.fail(s.get("on_index_deleted"), "forget needs an index name with a {{...}}: to be rid of a mapping's only "+
			"index, take the mapping out and run `driftless retire`")
	}
	var err error
	definition.Options, definition.Tuning, err = elasticsearch.Options{
		Settings:       d.jsonObject(s.get("settings"), "{number_of_shards: 1}"),
		Mappings:       d.jsonObject(s.get("mappings"), "{properties: {name: {type: text}}}"),
		MaxIndexes:     d.integer(s.get("max_indexes"), defaultMaxIndexes, 1, math.MaxInt32),
		IngestPipeline: d.word(s.get("ingest_pipeline")),
		VerifyIgnore:   d.names(s.get("verify_ignore")),
	}.Encode()
	if err != nil {
		key := "settings"
		if strings.HasPrefix(err.Error(), "mappings") {
			key = "mappings"
		}
		d.fail(cmp.Or(s.node.child(key), s.node), err.Error())
	}
	return definition
}

// compile reports each of the mapping package's problems at its line.
func (d *decoder) compile(definition mapping.Definition, item, target *node) {
	// What is empty here has been reported. A stand-in lets the rest be vetted.
	if len(definition.Collections) == 0 {
		definition.Collections = []string{"db.collection"}
	}
	definition.Name = cmp.Or(definition.Name, "unnamed")
	definition.Key = cmp.Or(definition.Key, "k{{$db}}.{{$collection}}.{{_id}}")
	if definition.Format == mapping.FormatSearch {
		definition.Index = cmp.Or(definition.Index, "i{{$db}}.{{$collection}}")
	}
	_, err := mapping.Compile(definition)
	otherKeys := map[string]string{}
	if definition.Format == mapping.FormatSearch {
		otherKeys["key"] = "id"
	}
	d.reportProblems(err, item, target, otherKeys)
}

// reportProblems takes an error of Compile. otherKeys has the key that a field may have in place of its name.
func (d *decoder) reportProblems(err error, item, target *node, otherKeys map[string]string) {
	all, _ := errors.AsType[*multierror.Error](err)
	for _, err := range all.WrappedErrors() {
		problem, _ := errors.AsType[*mapping.Problem](err) // Compile returns nothing else
		at := cmp.Or(item.child(problem.Field), target.child(otherKeys[problem.Field]), target.child(problem.Field))
		if at = cmp.Or(at, target, item); !at.holdsBroken() {
			d.fail(at, problem.Message)
		}
	}
}

// keepOffState refuses to sync the state, whose every write would feed the next.
func (d *decoder) keepOffState(n *node, collections []string, cfg *Config) {
	if cfg.State.URI != "" && !slices.Equal(mongoHosts(cfg.State.URI), mongoHosts(cfg.Source.URI)) {
		return
	}
	for _, collection := range collections {
		if database, _, _ := strings.Cut(collection, "."); database == cfg.State.Database {
			d.failf(n,
				"the database %q holds Driftless's own state, which is never synced: change state.database",
				database)
		}
	}
}
