package state

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/driftless-sync/driftless/internal/retry"
)

// ErrOtherLayout means that live processes split the work into another number of partitions.
var ErrOtherLayout = errors.New("running processes use another number of partitions")

// Leases holds the leases of all partitions in one document, so that their number changes only while none is held.
type Leases struct {
	ID         string `bson:"_id"`
	Format     int    `bson:"format"`
	Partitions int    `bson:"partitions"`
	// Layout grows each time Partitions changes, and Granted with each lease.
	Layout  int64             `bson:"layout"`
	Granted int64             `bson:"granted"`
	Holders map[string]Holder `bson:"holders"`
	// Now is the server's clock at the time of reading. No host clock decides whether a lease has run out.
	Now time.Time `bson:"now,omitempty"`
}

// Holder is the process that was last granted a partition's lease.
type Holder struct {
	Bid     `bson:",inline"`
	Number  int64     `bson:"number"`
	Expires time.Time `bson:"expires"`
}

// Bid is what a process offers to do with a lease.
type Bid struct {
	Name  string   `bson:"name"`
	Sinks []string `bson:"sinks"`
	// Partial marks a command that runs only some of its config's sinks. A bid that is not takes the lease from it, so
	// that the other sinks do not wait for the command to end.
	Partial bool `bson:"partial"`
	// ReloadProblem says why the process goes on with its old config. Each renewal stores it.
	ReloadProblem string `bson:"reload_problem,omitempty"`
}

// Leader returns the process that holds the partition's lease, whose Name is empty if there is none.
func (l Leases) Leader(partition int) Bid {
	if holder := l.Holders[strconv.Itoa(partition)]; holder.Expires.After(l.Now) {
		return holder.Bid
	}
	return Bid{}
}

// Led reports whether a process holds the partition's lease.
func (l Leases) Led(partition int) bool { return l.Leader(partition).Name != "" }

// Leases reads who leads.
func (s *Store) Leases(ctx context.Context) (Leases, error) {
	var leases Leases
	err := do(ctx, "reading the lease", func(ctx context.Context) error {
		cursor, err := s.leases.Aggregate(ctx, bson.A{
			bson.M{"$match": bson.M{"_id": s.deployment}},
			bson.M{"$set": bson.M{"now": "$$NOW"}},
		})
		if err != nil {
			return err
		}
		defer func() { _ = cursor.Close(ctx) }()
		if !cursor.Next(ctx) {
			return cursor.Err()
		}
		return decode(cursor.Current, &leases)
	})
	return leases, err
}

// Lease is the right to lead one partition.
type Lease struct {
	*Store
	// ReloadProblem, if set, gives that of the Bid.
	ReloadProblem func() string

	partition  int
	partitions int
	layout     int64
	number     int64
	duration   time.Duration
	// deadline is never later than the expiry on the server, as it counts from before the request that set that.
	deadline atomic.Pointer[time.Time]
}

// Acquire takes the partition's lease. It returns nil while another process holds it.
func (s *Store) Acquire(
	ctx context.Context, bid Bid, partition, partitions int, duration time.Duration,
) (lease *Lease, err error) {
	err = retry.WhileOvertaken(ctx, func() error {
		lease, err = s.tryAcquire(ctx, bid, partition, partitions, duration)
		return err
	})
	return lease, err
}

func (s *Store) tryAcquire(
	ctx context.Context, bid Bid, partition, partitions int, duration time.Duration,
) (*Lease, error) {
	found, err := s.Leases(ctx)
	if err != nil {
		return nil, err
	}
	lease := &Lease{
		Store: s, partition: partition, partitions: partitions,
		layout: found.Layout, number: found.Granted + 1, duration: duration,
	}
	// Whatever was seen to have run out must still be as it was seen, or it was renewed in between.
	unchanged := bson.M{"_id": s.deployment, "granted": found.Granted}
	var reset bson.A
	if found.Partitions != partitions {
		for key, holder := range found.Holders {
			if holder.Expires.After(found.Now) {
				return nil, fmt.Errorf("%w: %s leads one of %d, and this config says %d; waiting until they have all stopped",
					ErrOtherLayout, holder.Name, found.Partitions, partitions)
			}
			unchanged["holders."+key+".expires"] = holder.Expires
		}
		lease.layout++
		reset = bson.A{bson.M{"$unset": "holders"}}
	} else if holder, known := found.Holders[strconv.Itoa(partition)]; known {
		if holder.Expires.After(found.Now) && (bid.Partial || !holder.Partial) {
			return nil, nil
		}
		unchanged[lease.path("expires")] = holder.Expires
	}

	err = do(ctx, "taking the lease", func(ctx context.Context) error {
		if found.ID == "" {
			if err := s.createIndexes(ctx); err != nil {
				return err
			}
			_, err := s.leases.InsertOne(ctx, Leases{ID: s.deployment, Format: Format})
			if err != nil && !mongo.IsDuplicateKeyError(err) {
				return err
			}
		}
		lease.extend(time.Now())
		result, err := s.leases.UpdateOne(ctx, unchanged, append(reset, bson.M{"$set": bson.M{
			"partitions": partitions, "layout": lease.layout, "granted": lease.number,
			lease.path("name"): bson.M{"$literal": bid.Name}, lease.path("sinks"): bson.M{"$literal": bid.Sinks},
			lease.path("partial"): bid.Partial, lease.path("number"): lease.number,
			lease.path("expires"): fromNow(duration), lease.path("reload_problem"): "$$REMOVE",
		}}))
		if err == nil && result.MatchedCount == 0 {
			return retry.ErrOvertaken
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return lease, nil
}

// Renew extends the lease, or fails with ErrDeposed if another process has taken it.
func (l *Lease) Renew(ctx context.Context) error {
	began := time.Now()
	if err := l.expireIn(ctx, l.duration); err != nil {
		return err
	}
	l.extend(began)
	return nil
}

// Release lets a standby take over at once.
func (l *Lease) Release(ctx context.Context) error {
	l.deadline.Store(new(time.Time))
	return l.expireIn(ctx, 0)
}

// Deadline is the time until which no other process can have taken the lease.
func (l *Lease) Deadline() time.Time { return *l.deadline.Load() }

// confirm fails with ErrDeposed unless the lease is still ours, which past its deadline only the server knows.
func (l *Lease) confirm(ctx context.Context) error {
	if time.Now().Before(l.Deadline()) {
		return nil
	}
	return l.Renew(ctx)
}

func (l *Lease) expireIn(ctx context.Context, duration time.Duration) error {
	set := bson.M{l.path("expires"): fromNow(duration), l.path("reload_problem"): "$$REMOVE"}
	if l.ReloadProblem != nil && l.ReloadProblem() != "" {
		set[l.path("reload_problem")] = bson.M{"$literal": shorten(l.ReloadProblem())}
	}
	return do(ctx, "updating the lease", func(ctx context.Context) error {
		ours := bson.M{"_id": l.deployment, l.path("number"): l.number}
		return matched(l.leases.UpdateOne(ctx, ours, bson.A{bson.M{"$set": set}}))
	})
}

func (l *Lease) extend(from time.Time) {
	deadline := from.Add(l.duration)
	l.deadline.Store(&deadline)
}

func (l *Lease) path(field string) string {
	return "holders." + strconv.Itoa(l.partition) + "." + field
}

func fromNow(duration time.Duration) bson.M {
	return bson.M{"$add": bson.A{"$$NOW", duration.Milliseconds()}}
}

// matched turns a conditional write that found nothing to change into ErrDeposed.
func matched(result *mongo.UpdateResult, err error) error {
	if err == nil && result.MatchedCount == 0 {
		return ErrDeposed
	}
	return err
}

// Clock reads the state server's clock, which all processes of a deployment can agree on.
func (s *Store) Clock(ctx context.Context) (time.Time, error) {
	var hello struct {
		LocalTime time.Time `bson:"localTime"`
	}
	err := do(ctx, "reading the time", func(ctx context.Context) error {
		return s.leases.Database().RunCommand(ctx, bson.M{"hello": 1}).Decode(&hello)
	})
	return hello.LocalTime, err
}
