package state

import (
	"context"
	"math"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

// Entry is what people ask of one entry of events in one sink, and what its leader says of it. The position that counts
// is in the sink.
type Entry struct {
	Name   string `bson:"name"`
	Sink   string `bson:"sink"`
	Asked  Asked  `bson:"asked"`
	Report Report `bson:"report"`
}

// Asked holds the time of the latest request of each kind, in Unix milliseconds, or 0.
type Asked struct {
	Pause   int64 `bson:"pause"`
	Restart int64 `bson:"restart"`
	Retry   int64 `bson:"retry"`
	// Awaited is the latest cluster time that somebody waits for.
	Awaited bson.Timestamp `bson:"awaited"`
}

// Report is written by the leader.
type Report struct {
	// Seen holds the requests that it has acted on.
	Seen Asked `bson:"seen"`
	// Checkpoint has no echo and no jobs, and a copy while a snapshot runs. Its position is zero before the first start.
	Checkpoint Checkpoint `bson:"checkpoint"`
	// Hold says what was lost, so that only a restart helps.
	Hold   string      `bson:"hold"`
	Counts EventCounts `bson:"counts"`
	// Retries counts the dead letters that were published after all. A replay would not bring those back.
	Retries int64 `bson:"retries"`
}

// EventCounts count from an entry's first start.
type EventCounts struct {
	Published     int64 `bson:"published"`
	Drops         int64 `bson:"drops"`
	MissingImages int64 `bson:"missing_images"`
	Rewinds       int64 `bson:"rewinds"`
}

// Held returns why the entry needs a person, or "".
func (e Entry) Held() string {
	if e.Asked.Restart != e.Report.Seen.Restart {
		return ""
	}
	return e.Report.Hold
}

// EntryLane is the name under which an entry has its terms, problems and dead letters. No sink can have it.
func EntryLane(sink, name string) string { return sink + "/" + name }

func (s *Store) entryID(sink, name string) bson.M {
	return bson.M{"_id": s.deployment + "/" + EntryLane(sink, name)}
}

// Entries reads all that have ever been started or paused.
func (s *Store) Entries(ctx context.Context) ([]Entry, error) {
	return findAll[Entry](ctx, "reading entries", s.entries, bson.M{"deployment": s.deployment})
}

// Entry reads one, which has only its names if it is new.
func (s *Store) Entry(ctx context.Context, sink, name string) (Entry, error) {
	entry := Entry{Name: name, Sink: sink}
	err := findOne(ctx, "reading an entry", s.entries, s.entryID(sink, name), &entry)
	return entry, err
}

// Ask raises each of an entry's requests to the given one.
func (s *Store) Ask(ctx context.Context, sink, name string, asked Asked) error {
	return s.updateEntry(ctx, s.entryID(sink, name), sink, name, bson.M{"$max": bson.M{
		"asked.pause": asked.Pause, "asked.restart": asked.Restart, "asked.retry": asked.Retry,
		"asked.awaited": asked.Awaited,
	}})
}

// ResumeEntry takes back a pause.
func (s *Store) ResumeEntry(ctx context.Context, sink, name string) error {
	return s.updateEntry(ctx, s.entryID(sink, name), sink, name, bson.M{"$set": bson.M{"asked.pause": 0}})
}

// SaveReport stores one, unless a later lease has.
func (l *Lease) SaveReport(ctx context.Context, sink, name string, report Report) error {
	filter := l.entryID(sink, name)
	filter["lease"] = bson.M{"$not": bson.M{"$gt": l.number}}
	update := bson.M{"$set": bson.M{"report": report, "lease": l.number}}
	err := l.updateEntry(ctx, filter, sink, name, update)
	if mongo.IsDuplicateKeyError(err) { // also where a command has just made the document
		err = l.updateEntry(ctx, filter, sink, name, update)
	}
	if mongo.IsDuplicateKeyError(err) {
		return ErrDeposed
	}
	return err
}

func (s *Store) updateEntry(ctx context.Context, filter bson.M, sink, name string, update bson.M) error {
	update["$setOnInsert"] = bson.M{"format": NewestFormat, "deployment": s.deployment, "sink": sink, "name": name}
	return do(ctx, "updating an entry", func(ctx context.Context) error {
		_, err := s.entries.UpdateOne(ctx, filter, update, options.UpdateOne().SetUpsert(true))
		return err
	})
}

// DropEntry deletes an entry's dead letters, and then the entry.
func (s *Store) DropEntry(ctx context.Context, sink, name string) error {
	if err := s.DropLetters(ctx, EntryLane(sink, name), name, math.MaxInt64, nil); err != nil {
		return err
	}
	return do(ctx, "deleting an entry", func(ctx context.Context) error {
		_, err := s.entries.DeleteOne(ctx, s.entryID(sink, name))
		return err
	})
}
