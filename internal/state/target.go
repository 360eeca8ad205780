package state

import (
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/sinks"
	"github.com/driftless-sync/driftless/snapshot"
)

// Target is one mapping in one sink.
type Target struct {
	// Owner marks the target's data in the sink, and survives a rename of the mapping.
	Owner string `bson:"owner"`
	// Definition is the one in the config of the process that started last.
	Definition mapping.Definition `bson:"definition"`
	// Left is set while the mapping is not in the config. Nothing writes to it then.
	Left bool `bson:"left,omitempty"`
	// Requested is a resnapshot that no generation has been started for yet.
	Requested *Permits `bson:"requested,omitempty"`
	// Hold says why the generation that is needed cannot be started.
	Hold string `bson:"hold,omitempty"`
	// Kept is set while that generation is put off because on_drop says keep, and no source collection is left.
	Kept bool `bson:"kept,omitempty"`
	// Generations is oldest first. Only the last one can be at a stage before Publishing.
	Generations []Generation `bson:"generations"`
}

// Permits are the safeguards that a person has waived for one generation.
type Permits struct {
	Force    bool `bson:"force,omitempty"`
	TakeOver bool `bson:"take_over,omitempty"`
}

// Generation is one full copy of a target.
type Generation struct {
	Number     int64              `bson:"number"`
	Definition mapping.Definition `bson:"definition"`
	Layout     int64              `bson:"layout"`
	Stage      Stage              `bson:"stage"`
	Permits    Permits            `bson:"permits"`
	Reason     Reason             `bson:"reason"`
	StartedAt  time.Time          `bson:"started_at"`
	// Listed is a time before Collections was first read. Drops and renames after it concern this generation.
	Listed      bson.Timestamp `bson:"listed"`
	Collections []Collection   `bson:"collections"`
	// Parts has an entry for each partition whose copy is complete and whose tail has caught up with that copy.
	Parts []Part `bson:"parts"`
	// Hold says why the next stage cannot be reached without a person, and Waiting why the sink puts it off.
	Hold    string  `bson:"hold,omitempty"`
	Waiting Problem `bson:"waiting,omitempty"`

	// Gap is set for good once the generation may have missed a change. It is still kept as fresh as can be, unless
	// it is Frozen too. Wiped means that the sink has lost its data, so that it is not worth protecting.
	Gap    *Reason `bson:"gap,omitempty"`
	Frozen bool    `bson:"frozen,omitempty"`
	Wiped  bool    `bson:"wiped,omitempty"`
}

// Stage is how far a generation has come. Each is recorded before its work starts, and that work is safe to repeat.
type Stage int

// The stages, in order. The tail writes to a generation from Copying on.
const (
	Planned Stage = iota
	Copying
	Publishing
	Sweeping
	Serving
)

// Reason is why a generation is needed: a Cause from a small set, for metrics, and a Text for people.
type Reason struct {
	Cause string `bson:"cause"`
	Text  string `bson:"text"`
}

// The causes for which a generation is started. They are the values of a metric's label.
const (
	CauseFirst          = "first_snapshot"
	CauseRequested      = "requested"
	CauseMappingChanged = "mapping_changed"
	CausePartitions     = "partitions_changed"
	CauseHistoryLost    = "history_lost"
	CauseSinkLost       = "sink_lost_data"
	CauseCollection     = "collection_replaced"
	CauseMissingImage   = "missing_image"
	CauseHeld           = "was_held"
)

// Collection is one that a generation has read, as a source or through a join.
type Collection struct {
	Namespace mapping.Namespace `bson:"namespace"`
	UUID      snapshot.UUID     `bson:"uuid"`
	// Dropped is set once the tail has seen it go.
	Dropped bool `bson:"dropped,omitempty"`
}

// Part is one partition's finished share of a copy.
type Part struct {
	Partition int   `bson:"partition"`
	Documents int64 `bson:"documents"`
}

// Newest returns the latest generation, or nil.
func (t *Target) Newest() *Generation {
	if len(t.Generations) == 0 {
		return nil
	}
	return &t.Generations[len(t.Generations)-1]
}

// Published returns the generation that readers see, or nil.
func (t *Target) Published() *Generation {
	return first(t.Generations, func(g *Generation) bool { return g.Stage >= Sweeping })
}

// Numbers lists the target's generations.
func (t *Target) Numbers() []int64 {
	numbers := make([]int64, len(t.Generations))
	for i, generation := range t.Generations {
		numbers[i] = generation.Number
	}
	return numbers
}

// Definitions lists those that are in use: the target's own and its generations'. A target that has left has none.
func (t *Target) Definitions() []mapping.Definition {
	if t.Left {
		return nil
	}
	definitions := []mapping.Definition{t.Definition}
	for _, generation := range t.Generations {
		definitions = append(definitions, generation.Definition)
	}
	return definitions
}

// Held says why the target needs a person, or is empty.
func (t *Target) Held() string {
	if newest := t.Newest(); t.Hold == "" && t.Requested == nil && newest != nil {
		return newest.Hold
	}
	return t.Hold
}

// InSink is the generation as a sink knows it.
func (t *Target) InSink(g *Generation) sinks.Generation {
	return sinks.Generation{Owner: t.Owner, Number: g.Number, Definition: g.Definition, TakeOver: g.Permits.TakeOver}
}

// MarkGap keeps the first reason, which is the one that explains the rebuild.
func (g *Generation) MarkGap(reason Reason) {
	if g.Gap == nil {
		g.Gap = &reason
	}
}

// Collection returns what the generation knows of ns, or nil.
func (g *Generation) Collection(ns mapping.Namespace) *Collection {
	if i, found := g.findCollection(ns); found {
		return &g.Collections[i]
	}
	return nil
}

// Learn records a collection unless one of that name is known, and returns the record.
func (g *Generation) Learn(ns mapping.Namespace, uuid snapshot.UUID) *Collection {
	i, found := g.findCollection(ns)
	if !found {
		g.Collections = slices.Insert(g.Collections, i, Collection{Namespace: ns, UUID: uuid})
	}
	return &g.Collections[i]
}

// LearnAll records those of the listed collections that have a change stream.
func (g *Generation) LearnAll(listed []snapshot.Collection) {
	for _, c := range listed {
		if c.Watchable() {
			g.Learn(c.Namespace, c.UUID)
		}
	}
}

// JoinsOf returns the lookups that read ns: those that name it, if the generation has a source in its database.
func (g *Generation) JoinsOf(m *mapping.Mapping, ns mapping.Namespace) (joins []*mapping.Join) {
	isSourceBeside := func(c Collection) bool { return c.Namespace.DB == ns.DB && m.Matches(c.Namespace) }
	for _, join := range m.Joins() {
		if join.From == ns.Collection && slices.ContainsFunc(g.Collections, isSourceBeside) {
			joins = append(joins, join)
		}
	}
	return joins
}

func (g *Generation) findCollection(ns mapping.Namespace) (int, bool) {
	return slices.BinarySearchFunc(g.Collections, ns, func(c Collection, ns mapping.Namespace) int {
		return snapshot.Compare(c.Namespace, ns)
	})
}

// HasDropped reports whether one of the generation's collections has gone.
func (g *Generation) HasDropped() bool {
	return slices.ContainsFunc(g.Collections, func(c Collection) bool { return c.Dropped })
}

// HasPart reports whether the partition has finished its share of the copy.
func (g *Generation) HasPart(partition int) bool {
	return slices.ContainsFunc(g.Parts, func(p Part) bool { return p.Partition == partition })
}

// Documents is the number of documents in the finished parts.
func (g *Generation) Documents() (total int64) {
	for _, part := range g.Parts {
		total += part.Documents
	}
	return total
}
