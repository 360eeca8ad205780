package state

import (
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/sinks"
)

// Target is one mapping in one sink.
type Target struct {
	// Owner marks the target's data in the sink, and survives a rename of the mapping.
	Owner string `bson:"owner"`
	// Definition is the one in the config that was read last.
	Definition mapping.Definition `bson:"definition"`
	// Left is set while the mapping is not in the config. Nothing writes to it then.
	Left bool `bson:"left,omitempty"`
	// Requested is a resnapshot that no generation has been started for yet.
	Requested *Permits `bson:"requested,omitempty"`
	// Hold says why the generation that is needed cannot be started.
	Hold string `bson:"hold,omitempty"`
	// Kept is set while that generation is put off because on_drop says keep, and no source collection is left.
	Kept bool `bson:"kept,omitempty"`
	// Paused is set while a person wants nothing written to it.
	Paused bool `bson:"paused,omitempty"`
	// Forgotten holds, sorted, the indexes that were deleted and are to stay so.
	Forgotten []string `bson:"forgotten,omitempty"`
	// Generations is in the order of publishing. Only the last one can be at a stage before Publishing.
	Generations []Generation `bson:"generations"`
}

// Permits are the safeguards that a person has waived for one generation.
type Permits struct {
	Force    bool `bson:"force,omitempty"`
	TakeOver bool `bson:"take_over,omitempty"`
	Publish  bool `bson:"publish,omitempty"`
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
	// Pruned is the time of the last drop whose collection has been taken out of Collections.
	Pruned bson.Timestamp `bson:"pruned,omitempty"`
	// Refills holds the deleted indexes that some partition has yet to fill again.
	Refills []DeletedIndex `bson:"refills,omitempty"`
	// Parts has an entry for each partition whose copy is complete and whose tail has caught up with that copy.
	Parts []Part `bson:"parts"`
	// Hold says why the next stage cannot be reached without a person, and Waiting why the sink puts it off.
	Hold    string  `bson:"hold,omitempty"`
	Waiting Problem `bson:"waiting,omitempty"`

	// Before is how many documents readers saw as it began, in a sink where it overwrites them.
	Before int64 `bson:"before,omitempty"`
	// Awaits is set while it is complete, and waits for a person to publish it.
	// Rechecks counts how often a changed setting has ended that wait.
	Awaits   *Approval `bson:"awaits,omitempty"`
	Rechecks int       `bson:"rechecks,omitempty"`
	// ReplacedAt is set while it is kept current only for going back to. Restores counts how often that was done.
	ReplacedAt time.Time `bson:"replaced_at,omitempty"`
	Restores   int       `bson:"restores,omitempty"`
	// Gap is set for good once the generation may have missed a change. It is still kept as fresh as can be, unless
	// it is Frozen too. Wiped means that the sink has lost its data, so that it is not worth protecting.
	Gap    *Reason `bson:"gap,omitempty"`
	Frozen bool    `bson:"frozen,omitempty"`
	Wiped  bool    `bson:"wiped,omitempty"`
}

// Approval says why a complete generation is not published.
type Approval struct {
	Text string `bson:"text"`
	// Shrunk says that max_shrink is the cause, and not only publish: manual.
	Shrunk bool `bson:"shrunk,omitempty"`
	// Name is where it can be tried, if the sink has a second copy.
	Name string `bson:"name,omitempty"`
}

// IsPrevious reports whether the generation has been replaced.
func (g *Generation) IsPrevious() bool { return !g.ReplacedAt.IsZero() }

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

// DeletedIndex is one that is being filled again.
type DeletedIndex struct {
	Index string `bson:"index"`
	// ID tells it from an earlier or later index of that name.
	ID string `bson:"id"`
	// Done lists the partitions that have finished. It is replaced, never changed.
	Done []int `bson:"done"`
}

// Tracked is a generation and its target, as one revision of the catalog has them.
type Tracked struct {
	*Generation
	Target *Target
}

// Writable reports whether anything may be written to the generation now.
func (t *Tracked) Writable() bool { return !t.Frozen && !t.Target.Paused && !t.Target.Left }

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
	return first(t.Generations, func(g *Generation) bool { return g.Stage >= Sweeping && !g.IsPrevious() })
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

// Awaits returns why the newest generation waits to be published, or nil.
func (t *Target) Awaits() *Approval {
	if newest := t.Newest(); newest != nil && newest.Gap == nil {
		return newest.Awaits
	}
	return nil
}

// Forgets reports whether an index is to stay deleted.
func (t *Target) Forgets(index string) bool {
	_, found := slices.BinarySearch(t.Forgotten, index)
	return found
}

// InSink is the generation as a sink knows it.
func (t *Target) InSink(g *Generation) sinks.Generation {
	return sinks.Generation{
		Owner: t.Owner, Number: g.Number, Definition: g.Definition, TakeOver: g.Permits.TakeOver,
		Restore: g.Restores > 0 && g.Stage == Publishing,
	}
}

// MarkGap keeps the first reason, which is the one that explains the rebuild.
func (g *Generation) MarkGap(reason Reason) {
	if g.Gap == nil {
		g.Gap = &reason
	}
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
