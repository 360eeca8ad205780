package state

import (
	"context"
	"iter"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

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
	// ConfigFrom is when, on the state server's clock, the config that the targets follow was read.
	ConfigFrom     time.Time `bson:"config_from"`
	LastGeneration int64     `bson:"last_generation"`
	Targets        []Target  `bson:"targets"`
}

// Revision tells one content of a catalog from another, also after the state was dropped.
type Revision struct {
	Sink       string    `bson:"sink"`
	Revision   int64     `bson:"revision"`
	ConfigFrom time.Time `bson:"config_from"`
}

// CatalogRevisions returns that of every sink that the deployment has used.
func (s *Store) CatalogRevisions(ctx context.Context) (map[string]Revision, error) {
	only := options.Find().SetProjection(bson.M{"format": 1, "sink": 1, "revision": 1, "config_from": 1})
	found, err := findAll[Revision](ctx, "reading generations", s.catalogs, bson.M{"deployment": s.deployment}, only)
	all := map[string]Revision{}
	for _, revision := range found {
		all[revision.Sink] = revision
	}
	return all, err
}

// Catalog reads a sink's catalog if its revision is above the given one, and otherwise returns an empty one.
func (s *Store) Catalog(ctx context.Context, sink string, above int64) (*Catalog, error) {
	catalog := &Catalog{ID: s.deployment + "/" + sink, Format: Format, Deployment: s.deployment, Sink: sink}
	newer := bson.M{"_id": catalog.ID, "revision": bson.M{"$gt": above}}
	return catalog, findOne(ctx, "reading generations", s.catalogs, newer, catalog)
}

// UpdateCatalog applies change to a copy of the sink's latest catalog, again if another partition came between, and
// returns the result. It writes only what differs. known is the revision last seen, or nil, and saves reading it.
func (l *Lease) UpdateCatalog(
	ctx context.Context, sink string, known *Catalog, change func(*Catalog),
) (catalog *Catalog, err error) {
	err = retry.WhileOvertaken(ctx, func() error {
		stored, fresh := known, known == nil
		if known = nil; fresh {
			if stored, err = l.Catalog(ctx, sink, 0); err != nil {
				return err
			}
		}
		catalog = stored.Clone()
		if err := l.claimCatalog(catalog); err != nil {
			return err
		}
		change(catalog)
		catalog.Format = catalog.neededFormat()
		if set := catalog.changesFrom(stored); len(set) > 0 {
			return l.writeCatalog(ctx, catalog, set)
		}
		if fresh {
			return nil
		}
		// That nothing is to be changed holds only if the known revision is still the latest.
		later, err := l.Catalog(ctx, sink, stored.Revision)
		if err == nil && later.Revision > 0 {
			known = later
			return retry.ErrOvertaken
		}
		return err
	})
	return catalog, err
}

func (c *Catalog) changesFrom(stored *Catalog) changes {
	set := changes{}
	setItems(set, "targets", stored.Targets, c.Targets)
	before, after := *stored, *c
	before.Targets, after.Targets = nil, nil
	setFields(set, "", before, after)
	return set
}

// Clone returns a catalog that can be changed without this one. Definitions are only ever replaced whole.
func (c *Catalog) Clone() *Catalog {
	clone := *c
	clone.Leases, clone.Targets = slices.Clone(c.Leases), slices.Clone(c.Targets)
	for i := range clone.Targets {
		t := &clone.Targets[i]
		t.Generations, t.Forgotten = slices.Clone(t.Generations), slices.Clone(t.Forgotten)
	}
	for _, g := range clone.Generations() {
		g.Collections, g.Parts, g.Refills = slices.Clone(g.Collections), slices.Clone(g.Parts), slices.Clone(g.Refills)
	}
	return &clone
}

// neededFormat shuts out a release that would write to a paused target or a forgotten index, would leave an index half
// refilled, would publish the wrong generation or would misread a definition, as it does not know those fields.
func (c *Catalog) neededFormat() int {
	for i := range c.Targets {
		t := &c.Targets[i]
		if t.Paused || len(t.Forgotten) > 0 || !t.Left && (isNewer(&t.Definition) || t.Definition.ManualPublish) {
			return NewestFormat
		}
	}
	for t, g := range c.Generations() {
		if len(g.Refills) > 0 || !t.Left && isNewer(&g.Definition) ||
			g.Awaits != nil || g.IsPrevious() || g.Restores > 0 && g.Stage < Serving {
			return NewestFormat
		}
	}
	return Format
}

func isNewer(d *mapping.Definition) bool {
	return len(d.Except)+len(d.Embed)+len(d.Member)+len(d.Value)+len(d.ExpireAt) > 0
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

func (l *Lease) writeCatalog(ctx context.Context, catalog *Catalog, set changes) error {
	return do(ctx, "recording generations", func(ctx context.Context) error {
		catalog.Revision++
		if catalog.Revision == 1 {
			_, err := l.catalogs.InsertOne(ctx, catalog)
			if mongo.IsDuplicateKeyError(err) {
				return retry.ErrOvertaken
			}
			return err
		}
		set["revision"] = catalog.Revision
		unchanged := bson.M{"_id": catalog.ID, "revision": catalog.Revision - 1}
		result, err := l.catalogs.UpdateOne(ctx, unchanged, bson.M{"$set": set})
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
