package state

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/driftless-sync/driftless/mapping"
)

const (
	vectorsPerRead = 2000
	// useResolution is how exactly the last use of a vector is recorded.
	useResolution = 24 * time.Hour
)

// storedVector is what a model made of a text. It holds no text, and never changes.
type storedVector struct {
	ID         []byte `bson:"_id"`
	Format     int    `bson:"format"`
	Deployment string `bson:"deployment"`
	Model      string `bson:"model"`
	// Vector holds little-endian floats of 32 bits.
	Vector []byte    `bson:"vector"`
	Used   time.Time `bson:"used"`
}

func (s *Store) vectorID(text mapping.Text) []byte {
	id := sha256.Sum256(fmt.Appendf(nil, "%q %q %d %s", s.deployment, text.Model.Name, text.Model.Dimensions, text.Text))
	return id[:]
}

// Vectors returns those that are stored for the texts. With markUsed it records that they are still needed.
func (s *Store) Vectors(ctx context.Context, texts []mapping.Text, markUsed bool) (map[mapping.Text][]float32, error) {
	vectors := make(map[mapping.Text][]float32, len(texts))
	for some := range slices.Chunk(texts, vectorsPerRead) {
		byID, ids := make(map[string]mapping.Text, len(some)), make([][]byte, len(some))
		for i, text := range some {
			ids[i] = s.vectorID(text)
			byID[string(ids[i])] = text
		}
		found, err := findAll[storedVector](ctx, "reading vectors", s.vectors, bson.M{"_id": bson.M{"$in": ids}},
			options.Find().SetBatchSize(vectorsPerRead))
		if err != nil {
			return nil, err
		}
		ids = nil
		for _, stored := range found {
			vector := make([]float32, len(stored.Vector)/4)
			if _, err := binary.Decode(stored.Vector, binary.LittleEndian, vector); err != nil {
				return nil, err
			}
			if vectors[byID[string(stored.ID)]] = vector; markUsed && time.Since(stored.Used) > useResolution {
				ids = append(ids, stored.ID)
			}
		}
		if len(ids) == 0 {
			continue
		}
		if err := do(ctx, "recording the use of vectors", func(ctx context.Context) error {
			_, err := s.vectors.UpdateMany(ctx, bson.M{"_id": bson.M{"$in": ids}}, bson.M{"$set": bson.M{"used": Now()}})
			return err
		}); err != nil {
			return nil, err
		}
	}
	return vectors, nil
}

// KeepVectors stores vectors, and returns those that are stored then. A model need not answer the same twice, so where
// another process came first, its vector stands.
func (s *Store) KeepVectors(ctx context.Context, fresh map[mapping.Text][]float32) (map[mapping.Text][]float32, error) {
	var documents []storedVector
	for text, vector := range fresh {
		encoded, _ := binary.Append(nil, binary.LittleEndian, vector) // floats have a fixed size
		documents = append(documents, storedVector{
			ID: s.vectorID(text), Format: NewestFormat, Deployment: s.deployment, Model: text.Model.Name,
			Vector: encoded, Used: Now(),
		})
	}
	err := do(ctx, "storing vectors", func(ctx context.Context) error {
		_, err := s.vectors.InsertMany(ctx, documents, options.InsertMany().SetOrdered(false))
		return err
	})
	if !mongo.IsDuplicateKeyError(err) {
		return fresh, err
	}
	stored, readErr := s.Vectors(ctx, slices.Collect(maps.Keys(fresh)), false)
	if len(stored) < len(fresh) {
		return nil, cmp.Or(readErr, err)
	}
	return stored, nil
}
