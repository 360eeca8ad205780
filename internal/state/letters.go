package state

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/sinks"
)

const (
	// LatestLetters is how many CountLetters returns at most.
	LatestLetters    = 10
	maxLetterText    = 1000
	lettersPerQuery  = 5000
	codeDuplicateKey = 11000
)

// Document names a source document.
type Document struct {
	Namespace mapping.Namespace `bson:"namespace"`
	ID        bson.RawValue     `bson:"id"`
}

// DocumentKey is equal for two documents exactly if MongoDB takes them for the same.
type DocumentKey struct {
	ns       mapping.Namespace
	identity string
}

// Key stands for the document in a map.
func (d Document) Key() DocumentKey { return DocumentKey{d.Namespace, mapping.Identity(d.ID)} }

// Letter names a document that is absent from a generation because it was refused or has no location.
type Letter struct {
	ID         LetterID `bson:"_id"`
	Format     int      `bson:"format"`
	Deployment string   `bson:"deployment"`
	Sink       string   `bson:"sink"`
	Owner      string   `bson:"owner"`
	Generation int64    `bson:"generation"`
	Partition  int      `bson:"partition"`
	Document   Document `bson:"document"`
	// Key is the document's id or key in the sink, or its _id where it has no location.
	Key    string    `bson:"key"`
	Index  string    `bson:"index,omitempty"`
	Reason string    `bson:"reason"`
	At     time.Time `bson:"at"`
	// Retry says that the refusal may pass, so that the leader tries the document again by itself.
	Retry bool `bson:"retry,omitempty"`
	// Version is that of the delete which took the document's place. Only a later outcome replaces or clears a letter.
	Version sinks.Version `bson:"version"`
}

// LetterID stands for one document in one generation.
type LetterID [16]byte

// Outcome says that a document was written, or needs no place, as of Version.
type Outcome struct {
	Document Document
	Version  sinks.Version
}

// Letters is the dead letters of one generation.
type Letters struct {
	store      *Store
	sink       string
	generation int64
}

// Letters touches nothing.
func (s *Store) Letters(sink string, generation int64) Letters {
	return Letters{store: s, sink: sink, generation: generation}
}

func (l Letters) id(document Document) LetterID {
	sum := sha256.Sum256(fmt.Appendf(nil, "%s\x00%s\x00%d\x00%s\x00%s",
		l.store.deployment, l.sink, l.generation, document.Namespace, mapping.Identity(document.ID)))
	return LetterID(sum[:len(LetterID{})])
}

func (l Letters) all() bson.M {
	return bson.M{"deployment": l.store.deployment, "sink": l.sink, "generation": l.generation}
}

// LeasedLetters is the dead letters of one generation, for the leader that records them.
type LeasedLetters struct {
	Letters
	lease *Lease
	owner string
}

// LettersOf touches nothing.
func (l *Lease) LettersOf(sink, owner string, generation int64) LeasedLetters {
	return LeasedLetters{l.Letters(sink, generation), l, owner}
}

// Record stores letters, each unless the document has a later one.
func (l LeasedLetters) Record(ctx context.Context, letters []Letter) error {
	models := make([]mongo.WriteModel, len(letters))
	for i, letter := range letters {
		letter.ID, letter.Format, letter.At = l.id(letter.Document), Format, Now()
		letter.Deployment, letter.Sink, letter.Generation = l.store.deployment, l.sink, l.generation
		letter.Owner, letter.Partition = l.owner, l.lease.partition
		letter.Key, letter.Reason = shorten(letter.Key), shorten(letter.Reason)
		models[i] = mongo.NewReplaceOneModel().SetUpsert(true).SetReplacement(letter).
			SetFilter(bson.M{"_id": letter.ID, "version": bson.M{"$lte": letter.Version}})
	}
	for pending := range slices.Chunk(models, lettersPerQuery) {
		// A letter is a document of its own, so it cannot be conditional on the lease. This is the next best thing.
		if err := l.lease.confirm(ctx); err != nil {
			return err
		}
		if err := l.write(ctx, pending); err != nil {
			return err
		}
	}
	return nil
}

// write runs upserts and deletes that are conditional on a version. An upsert that meets a later letter fails as a
// duplicate. So does the loser of two that race to insert, which is why each gets a second try.
func (l Letters) write(ctx context.Context, models []mongo.WriteModel) error {
	return do(ctx, "recording dead letters", func(ctx context.Context) error {
		for try := 0; try < 2 && len(models) > 0; try++ {
			_, err := l.store.letters.BulkWrite(ctx, models, options.BulkWrite().SetOrdered(false))
			var failures mongo.BulkWriteException
			if !errors.As(err, &failures) || failures.WriteConcernError != nil || len(failures.WriteErrors) == 0 {
				return err
			}
			models = nil
			for _, failure := range failures.WriteErrors {
				if failure.Code != codeDuplicateKey {
					return failure.WriteError
				}
				models = append(models, failure.Request)
			}
		}
		return nil
	})
}

// Clear deletes the letters that are no later than their document's outcome. It writes only if there are any.
func (l Letters) Clear(ctx context.Context, outcomes []Outcome) error {
	documents := make([]Document, len(outcomes))
	for i, outcome := range outcomes {
		documents[i] = outcome.Document
	}
	versions, err := l.Versions(ctx, documents)
	if err != nil {
		return err
	}
	var models []mongo.WriteModel
	for i, outcome := range outcomes {
		if versions[i] != 0 && versions[i] <= outcome.Version {
			models = append(models, mongo.NewDeleteOneModel().
				SetFilter(bson.M{"_id": l.id(outcome.Document), "version": bson.M{"$lte": outcome.Version}}))
		}
	}
	return l.write(ctx, models)
}

// Versions returns the version of each document's letter, or 0 where it has none.
func (l Letters) Versions(ctx context.Context, documents []Document) ([]sinks.Version, error) {
	versions := make([]sinks.Version, 0, len(documents))
	for chunk := range slices.Chunk(documents, lettersPerQuery) {
		ids := make([]LetterID, len(chunk))
		for i, document := range chunk {
			ids[i] = l.id(document)
		}
		letters, err := l.find(ctx, bson.M{"_id": bson.M{"$in": ids}}, options.Find().SetProjection(bson.M{"version": 1}))
		if err != nil {
			return nil, err
		}
		found := make(map[LetterID]sinks.Version, len(letters))
		for _, letter := range letters {
			found[letter.ID] = letter.Version
		}
		for _, id := range ids {
			versions = append(versions, found[id])
		}
	}
	return versions, nil
}

// Of returns the letter of a document, or none.
func (l Letters) Of(ctx context.Context, document Document) ([]Letter, error) {
	return l.find(ctx, bson.M{"_id": l.id(document)}, options.Find())
}

// Since returns the letters from a version on.
func (l Letters) Since(ctx context.Context, version sinks.Version) ([]Letter, error) {
	filter := l.all()
	filter["version"] = bson.M{"$gte": version}
	return l.find(ctx, filter, options.Find())
}

// Page returns up to limit letters that come after the given one, in a fixed order.
func (l Letters) Page(ctx context.Context, after LetterID, limit int) ([]Letter, error) {
	filter := l.all()
	filter["_id"] = bson.M{"$gt": after}
	return l.find(ctx, filter, options.Find().SetSort(bson.M{"_id": 1}).SetLimit(int64(limit)))
}

func (l Letters) find(ctx context.Context, filter bson.M, opts *options.FindOptionsBuilder) ([]Letter, error) {
	return findAll[Letter](ctx, "reading dead letters", l.store.letters, filter, opts)
}

// CountLetters returns the number of a generation's letters, and the latest of them, newest first.
func (s *Store) CountLetters(ctx context.Context, sink string, generation int64) (count int64, _ []Letter, _ error) {
	l := s.Letters(sink, generation)
	latest, err := l.find(ctx, l.all(), options.Find().SetSort(bson.M{"at": -1}).SetLimit(LatestLetters))
	if err != nil || len(latest) < LatestLetters {
		return int64(len(latest)), latest, err
	}
	err = do(ctx, "counting dead letters", func(ctx context.Context) error {
		count, err = s.letters.CountDocuments(ctx, l.all())
		return err
	})
	return count, latest, err
}

// GenerationsWithLetters lists those of a sink that have any.
func (s *Store) GenerationsWithLetters(ctx context.Context, sink string) (numbers []int64, err error) {
	err = do(ctx, "reading dead letters", func(ctx context.Context) error {
		return s.letters.Distinct(ctx, "generation", bson.M{"deployment": s.deployment, "sink": sink}).Decode(&numbers)
	})
	return numbers, err
}

// DropLetters deletes the letters of an owner's generations below a number, except those to keep. It has no time limit,
// as there may be millions.
func (s *Store) DropLetters(ctx context.Context, sink, owner string, below int64, keep []int64) error {
	_, err := s.letters.DeleteMany(ctx, bson.M{
		"deployment": s.deployment, "sink": sink, "owner": owner,
		"generation": bson.M{"$lt": below, "$nin": append([]int64{}, keep...)},
	})
	if err != nil {
		return fmt.Errorf("dropping old dead letters in the state database: %w", err)
	}
	return nil
}

func shorten(text string) string {
	if len(text) > maxLetterText {
		text = text[:maxLetterText] + "…"
	}
	return strings.ToValidUTF8(text, "\uFFFD")
}
