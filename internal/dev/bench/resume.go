package bench

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/driftless-sync/driftless/internal/dev/shop"
)

const (
	watchedCollections = 50
	resumeMethod       = "%s updates to a collection that nobody watches, and then one insert into one of 50 that are. " +
		"The scan lasts until that insert arrives: from a bare change stream, or through Driftless in Redis. " +
		"Driftless's scan is its whole time less that of a restart with nothing to scan."
	// byCollection locates the documents of several collections.
	byCollection = "{{$db}}.{{$collection}}:{{_id}}"
)

// scan is a stretch of oplog that holds nothing of interest before its last entry, the insert of a marker.
type scan struct {
	t      *trial
	marked *mongo.Collection
	since  bson.Timestamp
	marker string
}

// fillCollections gives each collection one document, and returns their namespaces.
func (t *trial) fillCollections(collections []*mongo.Collection) (namespaces []string, err error) {
	for _, c := range collections {
		if _, err := c.UpdateByID(t.ctx, 0, nextRevision, options.UpdateOne().SetUpsert(true)); err != nil {
			return nil, err
		}
		namespaces = append(namespaces, c.Database().Name()+"."+c.Name())
	}
	return namespaces, nil
}

// dealCollections spreads the watched collections over databases. The first is always in the first.
func dealCollections(databases ...*mongo.Database) (collections []*mongo.Collection) {
	for i := range watchedCollections {
		collections = append(collections, databases[i%len(databases)].Collection(fmt.Sprint("watched", i)))
	}
	return collections
}

// mark inserts a document with a new id.
func (t *trial) mark(c *mongo.Collection) (string, error) {
	id := t.newName()
	_, err := c.InsertOne(t.ctx, bson.M{"_id": id})
	return id, err
}

// restart measures from the start of the process until a marker is in Redis, and then stops the service.
func (d *deployment) restart(marked *mongo.Collection, marker string) (sample, error) {
	key := d.keys.prefix + marked.Database().Name() + "." + marked.Name() + ":" + marker
	watch := d.t.startWatch()
	running, err := d.start()
	if err != nil {
		return nil, err
	}
	err = d.t.await(running, 3*time.Millisecond, func() error {
		found, err := d.t.redis.Exists(d.t.ctx, key).Result()
		if err == nil && found == 0 {
			return fmt.Errorf("%w: there is no key %s", errNotYet, key)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	measured := watch.read(running, 0)
	return measured, running.stop(d.t.ctx)
}

// markAndRestart measures a restart with nothing to catch up on but a marker.
func (d *deployment) markAndRestart(marked *mongo.Collection) (sample, error) {
	marker, err := d.t.mark(marked)
	if err != nil {
		return nil, err
	}
	return d.restart(marked, marker)
}

// ours leaves a deployment for each run before the stretch, so that all runs share it.
func (s *scan) ours(name string, namespaces []string) (subject, error) {
	var waiting []*deployment
	var startUps []float64
	for range s.t.shortRuns() {
		d, err := s.t.deploy(plan{collections: namespaces, redis: true, location: byCollection})
		if err != nil {
			return subject{}, err
		}
		running, err := d.publish()
		if err == nil {
			err = running.stop(s.t.ctx)
		}
		if err != nil {
			return subject{}, err
		}
		quiet, err := d.markAndRestart(s.marked)
		if err != nil {
			return subject{}, err
		}
		waiting, startUps = append(waiting, d), append(startUps, quiet[seconds])
	}
	return subject{name: name, run: func() (sample, error) {
		d := waiting[0]
		waiting = waiting[1:]
		measured, err := d.restart(s.marked, s.marker)
		if err == nil {
			measured[scanSeconds] = max(0, measured[seconds]-slices.Min(startUps))
		}
		return measured, err
	}}, nil
}

type watchFunc func(context.Context, any, ...options.Lister[options.ChangeStreamOptions]) (*mongo.ChangeStream, error)

// wholeNamespaces is the filter that comes to mind first.
func (s *scan) wholeNamespaces(name string, watch watchFunc, collections []*mongo.Collection) subject {
	var namespaces []bson.D
	for _, c := range collections {
		namespaces = append(namespaces, bson.D{{Key: "db", Value: c.Database().Name()}, {Key: "coll", Value: c.Name()}})
	}
	slow := s.bare(name, watch, bson.M{"ns": bson.M{"$in": namespaces}})
	slow.rival = true
	return slow
}

// bare reads a change stream with a filter, or with none if that is nil.
func (s *scan) bare(name string, watch watchFunc, filter bson.M) subject {
	pipeline := []bson.M{}
	if filter != nil {
		pipeline = append(pipeline, bson.M{"$match": filter})
	}
	return subject{name: name, run: func() (sample, error) {
		ctx, cancel := context.WithTimeout(s.t.ctx, 5*time.Minute)
		defer cancel()
		stopwatch := s.t.startWatch()
		stream, err := watch(ctx, pipeline, options.ChangeStream().SetStartAtOperationTime(&s.since))
		if err != nil {
			return nil, err
		}
		defer stream.Close(ctx)
		for stream.Next(ctx) {
			if id, _ := stream.Current.Lookup("documentKey", "_id").StringValueOK(); id == s.marker {
				measured := stopwatch.read(nil, 0)
				measured[scanSeconds] = measured[seconds]
				return measured, nil
			}
		}
		return nil, errors.Join(errors.New("the stream ended before the marker"), stream.Err())
	}}
}

// compare writes the stretch into a database, and has the subjects scan it.
func (s *scan) compare(noisy *mongo.Database, subjects ...subject) (err error) {
	const documents = 1000
	t, noise, passes := s.t, noisy.Collection("noise"), s.t.scaled(catalogueSize/documents)
	t.result.describe(fmt.Sprintf(resumeMethod, whole(passes*documents)), scanSeconds, seconds)
	t.result.Charted = []metric{scanSeconds}
	if err := shop.Load(t.ctx, noise, documents, shop.NewBrand); err != nil {
		return err
	}
	if s.since, err = t.nextTime(); err != nil {
		return err
	}
	for range passes { // inserts would share oplog entries
		if _, err := noise.UpdateMany(t.ctx, bson.M{}, nextRevision); err != nil {
			return err
		}
	}
	if s.marker, err = t.mark(s.marked); err != nil {
		return err
	}
	return t.compare(t.shortRuns(), nil, subjects...)
}

func resumeOther(t *trial) error {
	db := t.newDatabase()
	inOne, inThree := dealCollections(db), dealCollections(db, t.newDatabase(), t.newDatabase())
	s := &scan{t: t, marked: inOne[0]}
	subjects := []subject{s.bare("No filter, 1 database", db.Watch, nil)}
	for _, layout := range []struct {
		name        string
		watch       watchFunc
		collections []*mongo.Collection
	}{{"1 database", db.Watch, inOne}, {"3 databases", t.mongo.Watch, inThree}} {
		namespaces, err := t.fillCollections(layout.collections)
		if err != nil {
			return err
		}
		ours, err := s.ours(driftless+", "+layout.name, namespaces)
		if err != nil {
			return err
		}
		subjects = append(subjects, ours, s.wholeNamespaces("Whole ns, "+layout.name, layout.watch, layout.collections))
		t.result.want(ratio(ours.name, scanSeconds, subjects[0].name).atMost(1.25))
	}
	// Several databases take a stream on the cluster, which without any filter would deliver all the noise.
	lightest := s.bare("Cluster, 1 name", t.mongo.Watch, bson.M{"ns.db": db.Name()})
	t.result.want(ratio(driftless+", 3 databases", scanSeconds, lightest.name))
	return s.compare(t.newDatabase(), append(subjects, lightest)...)
}

func resumeWatched(t *trial) error {
	db := t.newDatabase()
	collections := dealCollections(db)
	namespaces, err := t.fillCollections(collections)
	if err != nil {
		return err
	}
	s := &scan{t: t, marked: collections[0]}
	listed, err := s.ours(driftless, namespaces)
	if err != nil {
		return err
	}
	matched, err := s.ours(driftless+", wildcard", []string{db.Name() + ".watched*"})
	if err != nil {
		return err
	}
	bare := s.wholeNamespaces("Whole ns", db.Watch, collections)
	t.result.want(ratio(listed.name, scanSeconds, bare.name).atMost(1/2.5), ratio(matched.name, scanSeconds, bare.name))
	return s.compare(db, listed, matched, bare)
}
