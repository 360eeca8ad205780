// Package changestream opens a MongoDB change stream, parses its events and reads ahead of whoever applies them. It
// only reads the source, and knows nothing of generations or sinks.
package changestream

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/driftless-sync/driftless/internal/clustertime"
	"github.com/driftless-sync/driftless/internal/mongoerr"
	"github.com/driftless-sync/driftless/internal/source"
	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
)

const (
	// Await is how long the server waits for an event before it reports its position instead.
	Await = 500 * time.Millisecond
	// FastAwait is for a command or a copy that waits for the stream.
	FastAwait = Await / 5
	// FastestAwait is for an application that does.
	FastestAwait = 4 * time.Millisecond
	streamBatch  = 4000
	// MongoDB 8.0 silently skips lost history on a cursor that has read nothing yet and is then left alone.
	maxUnreadPause = 3 * time.Second
)

// Batch is a run of whole events, and the position after them.
type Batch struct {
	Events   []Event
	Position state.Position
	bytes    int
}

// Stream is an open change stream.
type Stream interface {
	// Position is the one after the last batch returned.
	Position() state.Position
	// Next returns the next batch, which is empty if the server has had no event for a while.
	Next(ctx context.Context) (Batch, error)
	Close(ctx context.Context)
}

// stream reads a change stream. Its calls have no deadline: the server reports no progress while it scans unrelated
// oplog, so a timeout would only start the same scan again.
type stream struct {
	source   *source.Source
	scope    Scope
	position state.Position

	session *mongo.Session
	cursor  *mongo.ChangeStream
	// cursorID is kept because the driver forgets it, without killing the cursor, when a poll is cancelled.
	cursorID int64
	// opening is the cursor's first token, until it has read an oplog entry.
	opening  bson.Raw
	polledAt time.Time
	// fragment is the latest token of a part of a split event. The server accepts it only while the event would still be
	// split, which ends when its images expire, so it is never stored.
	fragment bson.Raw
	shards   idleShards
}

// Open resumes at a position, or starts at the present if that is zero.
func Open(ctx context.Context, on *source.Source, scope Scope, from state.Position) (Stream, error) {
	s := &stream{source: on, scope: scope, position: from}
	if name := scope.name(); from.Stream != name {
		s.position.Token, s.position.Stream = nil, name
	}
	var err error
	if s.session, err = on.Client.StartSession(); err != nil {
		return nil, err
	}
	if err := s.open(ctx); err != nil {
		s.Close(ctx)
		return nil, err
	}
	return s, nil
}

func (s *stream) open(ctx context.Context) error {
	// With a batch size of zero the server answers at once, with a token.
	opts := options.ChangeStream().SetBatchSize(0).SetShowExpandedEvents(true)
	if opts.SetMaxAwaitTime(cmp.Or(s.scope.Poll, Await)); s.source.Sharded() {
		opts.SetMaxAwaitTime(FastAwait) // an idle shard tells mongos its position only when a poll ends
	}
	if s.scope.PostImages {
		opts.SetFullDocument(options.WhenAvailable)
	}
	if s.scope.PreImages {
		opts.SetFullDocumentBeforeChange(options.WhenAvailable)
	}
	if s.position.Token != nil {
		opts.SetStartAfter(s.position.Token)
	} else if !s.position.Time.IsZero() {
		opts.SetStartAtOperationTime(&s.position.Time)
	}
	watch := s.source.Client.Watch
	if database := s.scope.database(); s.scope.only != "" {
		watch = s.source.Client.Database(database).Collection(s.scope.only).Watch
	} else if database != "" {
		watch = s.source.Client.Database(database).Watch
	}
	cursor, err := watch(mongo.NewSessionContext(ctx, s.session), s.scope.pipeline(), opts)
	if err != nil {
		return fmt.Errorf("opening the change stream: %w", err)
	}
	cursor.SetBatchSize(streamBatch)
	cursor.TryNext(ctx) // takes the empty first batch, and sends nothing
	s.cursor, s.opening, s.polledAt = cursor, bytes.Clone(cursor.ResumeToken()), time.Now()
	if s.position.Time.IsZero() {
		if tokenTime(s.opening).IsZero() {
			return source.UnfitError("the source's change stream gives no position that Driftless can read: " +
				"is it MongoDB 6.0 or later?")
		}
		s.moveTo(s.opening, false)
	}
	return nil
}

func (s *stream) Position() state.Position { return s.position }

func (s *stream) Next(ctx context.Context) (Batch, error) {
	for {
		if s.source.Sharded() {
			s.shards.advance(ctx, s.source)
		}
		b, err := s.poll(ctx)
		if mongoerr.ForeignToken(err) && s.position.Token != nil {
			s.position.Token = nil
		} else if !errors.Is(err, errReopen) {
			return b, err
		}
		_ = s.cursor.Close(ctx)
		if err := s.open(ctx); err != nil {
			return Batch{}, err
		}
	}
}

var errReopen = errors.New("the cursor must be opened again")

func (s *stream) poll(ctx context.Context) (Batch, error) {
	if s.cursor.ID() == 0 || s.opening != nil && time.Since(s.polledAt) > maxUnreadPause {
		return Batch{}, errReopen
	}
	s.polledAt, s.cursorID = time.Now(), s.cursor.ID()
	var b Batch
	var parts fragments
	var previous mapping.Namespace
	for more := true; more; more = s.cursor.RemainingBatchLength() > 0 || parts.incomplete() {
		if !s.cursor.TryNext(ctx) {
			if err := s.cursor.Err(); err != nil {
				return Batch{}, fmt.Errorf("reading the change stream: %w", err)
			}
			// A cursor that the driver has replaced begins with an empty batch, as the first did.
			if id := s.cursor.ID(); id == 0 {
				return Batch{}, errReopen
			} else if id != s.cursorID && s.scope.FailOnReconnect {
				return Batch{}, errors.New("the change stream was interrupted, as by an election or a lost connection")
			}
			continue
		}
		// The driver gives each reply new memory, which a test holds it to, so the event needs no copy.
		e := parseEvent(s.cursor.Current, previous)
		if e.split {
			s.fragment = bytes.Clone(e.token)
			whole := parts.add(e.Raw)
			if whole == nil {
				continue
			}
			e = parseEvent(whole, previous)
		}
		b.Events = append(slices.Grow(b.Events, 1+s.cursor.RemainingBatchLength()), e)
		b.bytes, previous = b.bytes+len(e.Raw), e.Namespace
	}
	s.cursor.SetBatchSize(b.nextSize())
	token := bson.Raw(bytes.Clone(s.cursor.ResumeToken()))
	if !bytes.Equal(token, s.opening) {
		s.opening = nil
	}
	s.moveTo(token, len(b.Events) == 0)
	b.Position = s.position
	return b, nil
}

// moveTo sets the position to a token. empty says that it came without events.
func (s *stream) moveTo(token bson.Raw, empty bool) {
	at := tokenTime(token)
	if at.IsZero() {
		return
	}
	p := &s.position
	p.Token, p.Time = token, at
	if bytes.Equal(token, s.fragment) {
		p.Token = nil
	}
	// More events of the token's own time can follow: in the same transaction, from another shard, or from a write that
	// has yet to happen if the token is one that the server made up for a new cursor.
	if empty && s.opening == nil && !s.source.Sharded() {
		p.Through = clustertime.Later(p.Through, at)
	} else {
		p.Through = clustertime.Later(p.Through, clustertime.JustBefore(at))
	}
	p.CurrentAt = currentAt(p.CurrentAt, at, *cmp.Or(s.session.OperationTime(), &at), empty, s.source.Sharded())
}

// currentAt is when the source was at a token's time. It takes the distance between two of the server's own times, so
// that a host's clock may be off.
func currentAt(previous time.Time, token, now bson.Timestamp, empty, sharded bool) time.Time {
	measured := time.Now().Add(-time.Duration(max(now.T, token.T)-token.T) * time.Second)
	switch {
	case empty && !sharded:
		return time.Now()
	case empty && previous.After(measured):
		// mongos also sends an empty batch while its shards are still scanning, so that does not mean "caught up". Nor is
		// it a step back: an idle shard is seconds behind for a moment whenever the cluster's time moves on.
		return previous
	}
	return measured
}

func (s *stream) Close(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	if s.cursor != nil && s.cursor.ID() == 0 && s.cursorID != 0 {
		_ = s.source.Client.Database(cmp.Or(s.scope.database(), "admin")).RunCommand(ctx, bson.D{
			{Key: "killCursors", Value: cmp.Or(s.scope.only, "$cmd.aggregate")}, {Key: "cursors", Value: bson.A{s.cursorID}},
		}).Err()
	}
	if s.cursor != nil {
		_ = s.cursor.Close(ctx)
	}
	s.session.EndSession(ctx)
}
