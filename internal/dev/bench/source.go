package bench

import (
	"context"
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/driftless-sync/driftless/internal/dev/shop"
)

const (
	catalogueSize = 200_000
	// markers is the number of documents that a backlog changes last, and once only. A subject that looks documents up
	// shows their last state from its first event on, so only these show that it has reached the end. There are enough
	// for every partition to have one.
	markers = 64
)

// source is a collection of products with the ids from 0.
type source struct {
	*mongo.Collection
	// tally follows the writes that MongoDB has acknowledged.
	tally
	markerRevision int
}

// tally sums a collection or a copy up. Revisions only rise, so a stale document lowers the sum.
type tally struct{ documents, revisions int }

func (s *source) namespace() string { return s.Database().Name() + "." + s.Name() }

// newDatabase returns one that is dropped later.
func (t *trial) newDatabase() *mongo.Database {
	db := t.mongo.Database(t.newName())
	t.later(db.Drop)
	return db
}

func (t *trial) load(db *mongo.Database, count int, generate func(int) shop.Product) (*source, error) {
	s := &source{Collection: db.Collection("products"), tally: tally{documents: count}}
	return s, shop.Load(t.ctx, s.Collection, count, generate)
}

// products returns the collection that most rows share.
func (t *trial) products() (*source, error) {
	if t.catalogue == nil {
		t.logf("loading %d products", t.scaled(catalogueSize))
		loaded, err := t.load(t.mongo.Database(t.prefix), t.scaled(catalogueSize), shop.NewProduct)
		if err != nil {
			return nil, err
		}
		t.catalogue = loaded
	}
	return t.catalogue, nil
}

// loadWithBrands adds brands, and the index that finds a brand's products.
func (t *trial) loadWithBrands(count int, generate func(int) shop.Product) (*source, error) {
	db := t.newDatabase()
	s, err := t.load(db, count, generate)
	if err != nil {
		return nil, err
	}
	if _, err := s.Indexes().CreateOne(t.ctx, mongo.IndexModel{Keys: bson.M{"brand_id": 1}}); err != nil {
		return nil, err
	}
	return s, shop.Load(t.ctx, db.Collection("brands"), shop.BrandCount, shop.NewBrand)
}

var nextRevision = bson.M{"$inc": bson.M{"revision": 1}}

// revise raises a field of every document a number of times, and then the markers' revision. It returns the number of
// updates.
func (s *source) revise(ctx context.Context, field string, passes int) (updates int, err error) {
	for pass := range passes + 1 {
		ids := bson.M{"$gte": markers}
		if pass == passes {
			ids, field = bson.M{"$lt": markers}, "revision"
		}
		done, err := s.UpdateMany(ctx, bson.M{"_id": ids}, bson.M{"$inc": bson.M{field: 1}})
		if err != nil {
			return 0, fmt.Errorf("make a backlog: %w", err)
		}
		if updates += int(done.ModifiedCount); field == "revision" {
			s.revisions += int(done.ModifiedCount)
		}
	}
	s.markerRevision++
	return updates, nil
}

// nextTime returns a cluster time after every write so far, and no later than the next.
func (t *trial) nextTime() (bson.Timestamp, error) {
	status, err := t.mongoStatus(t.ctx)
	return bson.Timestamp{T: status.OperationTime.T, I: status.OperationTime.I + 1}, err
}

// span lists the ids from first to before end.
func span(first, end int) []int {
	var ids []int
	for id := first; id < end; id++ {
		ids = append(ids, id)
	}
	return ids
}
