package state

import (
	"bytes"
	"context"
	"iter"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/driftless-sync/driftless/internal/retry"
	"github.com/driftless-sync/driftless/mapping"
)

// Catalog lists what one sink holds. It is one document that all partitions change by compare-and-set, so a rename or
// a gap that touches several mappings is a single write.
type Catalog struct {
	ID         string `bson:"_id"`
	Format     int    `bson:"format"`
	Deployment string `bson:"deployment"`
	Sink       string `bson:"sink"`
	Revision   int64  `bson:"revision"`
	// Layout and Leases, which has one number for each partition, shut out the writes of deposed leaders.
	Layout int64   `bson:"layout"`
	Leases []int64 `bson:"leases"`
	// ConfigFrom is when, on the state server's clock, the process started whose config the targets follow.
	ConfigFrom     time.Time `bson:"config_from"`
	LastGeneration int64     `bson:"last_generation"`
	Targets        []Target  `bson:"targets"`
}

// Catalogs reads the catalog of every sink that the deployment has used.
func (s *Store) Catalogs(ctx context.Context) ([]Catalog, error) {
	return findAll[Catalog](ctx, "reading generations", s.catalogs, bson.M{"deployment": s.deployment})
}

// Catalog reads a sink's catalog if its revision is above the given one, and otherwise returns an empty one.
func (s *Store) Catalog(ctx context.Context, sink string, above int64) (*Catalog, error) {
	catalog := &Catalog{ID: s.deployment + "/" + sink, Format: Format, Deployment: s.deployment, Sink: sink}
	newer := bson.M{"_id": catalog.ID, "revision": bson.M{"$gt": above}}
	return catalog, findOne(ctx, "reading generations", s.catalogs, newer, catalog)
}

// UpdateCatalog applies change to the sink's latest catalog, again if another partition came between, and returns the
// result. It writes only if something differs.
func (l *Lease) UpdateCatalog(ctx context.Context, sink string, change func(*Catalog)) (catalog *Catalog, err error) {
	err = retry.WhileOvertaken(ctx, func() error {
		if catalog, err = l.Catalog(ctx, sink, 0); err != nil {
			return err
		}
		before, err := bson.Marshal(catalog)
		if err != nil {
			return err
		}
		if err := l.claimCatalog(catalog); err != nil {
			return err
		}
		change(catalog)
		catalog.Format = catalog.neededFormat()
		if after, err := bson.Marshal(catalog); err != nil || bytes.Equal(before, after) {
			return err
		}
		return l.replaceCatalog(ctx, catalog)
	})
	return catalog, err
}

// neededFormat shuts out a release that would sync the collections under except, as it does not know that field.
func (c *Catalog) neededFormat() int {
	for _, target := range c.Targets {
		if slices.ContainsFunc(target.Definitions(), func(d mapping.Definition) bool { return len(d.Except) > 0 }) {
			return NewestFormat
		}
	}
	return Format
}

func (l *Lease) claimCatalog(catalog *Catalog) error {
	if catalog.Layout < l.layout {
		catalog.Layout, catalog.Leases = l.layout, make([]int64, l.partitions)
	}
	if catalog.Layout > l.layout || len(catalog.Leases) != l.partitions || catalog.Leases[l.partition] > l.number {
		return ErrDeposed
	}
	catalog.Leases[l.partition] = l.number
	return nil
}

func (l *Lease) replaceCatalog(ctx context.Context, catalog *Catalog) error {
	return do(ctx, "recording generations", func(ctx context.Context) error {
		catalog.Revision++
		if catalog.Revision == 1 {
			_, err := l.catalogs.InsertOne(ctx, catalog)
			if mongo.IsDuplicateKeyError(err) {
				return retry.ErrOvertaken
			}
			return err
		}
		result, err := l.catalogs.ReplaceOne(ctx, bson.M{"_id": catalog.ID, "revision": catalog.Revision - 1}, catalog)
		if err == nil && result.MatchedCount == 0 {
			return retry.ErrOvertaken
		}
		return err
	})
}

// Target returns the target of the named mapping, or nil.
func (c *Catalog) Target(name string) *Target {
	return first(c.Targets, func(t *Target) bool { return t.Definition.Name == name })
}

// Generation returns the generation with that number and its target, or nils.
func (c *Catalog) Generation(number int64) (*Target, *Generation) {
	for target, g := range c.Generations() {
		if g.Number == number {
			return target, g
		}
	}
	return nil, nil
}

// Generations yields every generation with its target.
func (c *Catalog) Generations() iter.Seq2[*Target, *Generation] {
	return func(yield func(*Target, *Generation) bool) {
		for i := range c.Targets {
			for j := range c.Targets[i].Generations {
				if !yield(&c.Targets[i], &c.Targets[i].Generations[j]) {
					return
				}
			}
		}
	}
}

func first[T any](items []T, wanted func(*T) bool) *T {
	for i := range items {
		if wanted(&items[i]) {
			return &items[i]
		}
	}
	return nil
}

// Now is the wall clock at the precision that MongoDB stores, so that a stored time reads back equal.
func Now() time.Time { return time.Now().UTC().Truncate(time.Millisecond) }
