package sync

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/readpref"

	"github.com/driftless-sync/driftless/events"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/sinks"
	"github.com/driftless-sync/driftless/sync/internal/plan"
)

// DefaultPatience is how long a call that is meant to end waits for a server that is failing.
const DefaultPatience = time.Minute

// MaxMappings is how many mappings a lane can have. They share one document in the state, of at most 16 MB.
const MaxMappings = 1000

// Options configure a Service. It needs Source, and Lanes or Entries.
type Options struct {
	// Name tells deployments apart that share a state database. The default is "default".
	Name string
	// Source must have no client-wide timeout, which would end an idle change stream.
	Source *mongo.Client
	// State is where progress is kept. The default is the database "driftless" on the source.
	State *mongo.Database
	Lanes []Lane
	// Entries publish to EventSinks, whose names identify them in the state and so must stay the same.
	Entries    []Entry
	EventSinks map[string]sinks.EventSink
	// Embedders has one entry for each model that a mapping embeds with.
	Embedders []Embedder

	// EnableImages turns pre- and post-images on for the collections that the mappings read.
	EnableImages bool
	// Partitions splits the work by _id among this many processes. The default is 1.
	Partitions int
	// Lease is how soon a standby replaces a dead leader. The default is 10 seconds.
	Lease    time.Duration
	Snapshot SnapshotOptions
	// Patience replaces DefaultPatience. Run has no such limit.
	Patience time.Duration
	// Logger replaces slog.Default.
	Logger *slog.Logger
}

// Lane is one sink with its mappings. It has its own change stream, checkpoint and failures.
type Lane struct {
	// Name identifies the sink in the state, so it must stay the same.
	Name     string
	Sink     sinks.Sink
	Mappings []mapping.Definition
}

// SnapshotOptions limit the load of a copy, for each lane and partition.
type SnapshotOptions struct {
	// Parallelism is the number of ranges copied at once. The default is 4.
	Parallelism int
	// Rate is in source documents per second. Zero is unlimited.
	Rate int
	// ReadPreference is for copies and verification. The tail always reads from the primary.
	ReadPreference *readpref.ReadPref
}

func (o Options) withDefaults() Options {
	o.Name = cmp.Or(o.Name, "default")
	o.Partitions = cmp.Or(o.Partitions, 1)
	o.Lease = cmp.Or(o.Lease, 10*time.Second)
	o.Snapshot.Parallelism = cmp.Or(o.Snapshot.Parallelism, 4)
	o.Patience = cmp.Or(o.Patience, DefaultPatience)
	o.Logger = cmp.Or(o.Logger, slog.Default())
	if o.State == nil && o.Source != nil {
		o.State = o.Source.Database("driftless")
	}
	return o
}

func (o Options) validate() error {
	switch {
	case o.Source == nil:
		return errors.New("the options name no source")
	case len(o.Lanes)+len(o.EventSinks) == 0:
		return errors.New("the options name no sink in Lanes or EventSinks")
	case o.Partitions < 0 || o.Lease < 0 || o.Patience < 0 || o.Snapshot.Parallelism < 0 || o.Snapshot.Rate < 0:
		return errors.New("partitions, lease, patience, parallelism and rate cannot be negative")
	}
	for i, e := range o.Embedders {
		if o.embedderOf(e.Model) != i || e.URL == "" || e.Batch < 0 || e.Parallelism < 0 {
			return fmt.Errorf("the model %q needs one embedder, with a URL and no negative number", e.Model.Name)
		}
	}
	lanes := map[string]bool{}
	for _, e := range o.Entries {
		name := e.Definition.Name
		isMapping := slices.ContainsFunc(o.Lanes, func(l Lane) bool { return plan.Has(l.Mappings, name) })
		if name == "" || isMapping || lanes[e.lane()] || o.EventSinks[e.SinkName] == nil {
			return fmt.Errorf("entry %q needs one of the event sinks, and a name of its own", name)
		}
		lanes[e.lane()] = true
		if _, err := events.Compile(e.Definition); err != nil {
			return fmt.Errorf("entry %q: %w", name, err)
		}
	}
	for _, lane := range o.Lanes {
		if lane.Name == "" || lane.Sink == nil || lanes[lane.Name] {
			return fmt.Errorf("%q in Lanes needs a Sink and a Name of its own", lane.Name)
		}
		lanes[lane.Name] = true
		if len(lane.Mappings) > MaxMappings {
			return fmt.Errorf("sink %q has %d mappings, and the limit is %d", lane.Name, len(lane.Mappings), MaxMappings)
		}
		names := map[string]bool{}
		for _, definition := range lane.Mappings {
			if definition.Name == "" || names[definition.Name] {
				return fmt.Errorf("mapping %q of sink %q needs a name of its own", definition.Name, lane.Name)
			}
			names[definition.Name] = true
			for _, e := range definition.Embed {
				if o.embedderOf(e.Model) < 0 {
					return fmt.Errorf("mapping %q: no embedder has the model %q", definition.Name, e.Model.Name)
				}
			}
			if _, err := mapping.Compile(definition); err != nil {
				return fmt.Errorf("mapping %q: %w", definition.Name, err)
			}
		}
	}
	return nil
}
