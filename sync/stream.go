package sync

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
)

const (
	// streamAwait is how long the server waits for an event before it reports its position instead.
	streamAwait  = 500 * time.Millisecond
	hurriedAwait = streamAwait / 5
	streamBatch  = 4000
	// MongoDB 8.0 silently skips lost history on a cursor that has read nothing yet and is then left alone.
	maxUnreadPause = 3 * time.Second
)

// batch is a run of whole events, and the position after them.
type batch struct {
	events   []event
	bytes    int
	position state.Position
}

// stream reads a change stream. Its calls have no deadline: the server reports no progress while it scans unrelated
// oplog, so a timeout would only start the same scan again.
type stream struct {
	client  *mongo.Client
	sharded bool
	scope   scope
	name    string
	// position is the one after the last batch returned.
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
}

// openStream resumes at a position, or starts at the present if that is zero.
func openStream(
	ctx context.Context, client *mongo.Client, sharded bool, sc scope, from state.Position,
) (*stream, error) {
	s := &stream{client: client, sharded: sharded, scope: sc, name: sc.name(), position: from}
	if from.Stream != s.name {
		s.position.Token, s.position.Stream = nil, s.name
	}
	var err error
	if s.session, err = client.StartSession(); err != nil {
		return nil, err
	}
	if err := s.open(ctx); err != nil {
		s.close(ctx)
		return nil, err
	}
	return s, nil
}

func (s *stream) open(ctx context.Context) error {
	// With a batch size of zero the server answers at once, with a token.
	opts := options.ChangeStream().SetBatchSize(0).SetMaxAwaitTime(streamAwait).SetShowExpandedEvents(true)
	if s.scope.hurried {
		opts.SetMaxAwaitTime(hurriedAwait)
	}
	if s.scope.postImages {
		opts.SetFullDocument(options.WhenAvailable)
	}
	if s.scope.preImages {
		opts.SetFullDocumentBeforeChange(options.WhenAvailable)
	}
	if s.position.Token != nil {
		opts.SetStartAfter(s.position.Token)
	} else if !s.position.Time.IsZero() {
		opts.SetStartAtOperationTime(&s.position.Time)
	}
	watch := s.client.Watch
	if database := s.scope.database(); database != "" {
		watch = s.client.Database(database).Watch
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
			return unfitError("the source's change stream gives no position that Driftless can read: " +
				"is it MongoDB 6.0 or later?")
		}
		s.moveTo(s.opening, false)
	}
	return nil
}

// next returns the next batch, which is empty when the stream has caught up.
func (s *stream) next(ctx context.Context) (batch, error) {
	for {
		b, err := s.poll(ctx)
		if classify(err) == foreignToken && s.position.Token != nil {
			s.position.Token = nil
		} else if !errors.Is(err, errReopen) {
			return b, err
		}
		_ = s.cursor.Close(ctx)
		if err := s.open(ctx); err != nil {
			return batch{}, err
		}
	}
}

var errReopen = errors.New("the cursor must be opened again")

func (s *stream) poll(ctx context.Context) (batch, error) {
	if s.cursor.ID() == 0 || s.opening != nil && time.Since(s.polledAt) > maxUnreadPause {
		return batch{}, errReopen
	}
	s.polledAt, s.cursorID = time.Now(), s.cursor.ID()
	var b batch
	var parts fragments
	var previous mapping.Namespace
	for more := true; more; more = s.cursor.RemainingBatchLength() > 0 || parts.incomplete() {
		if !s.cursor.TryNext(ctx) {
			if err := s.cursor.Err(); err != nil {
				return batch{}, fmt.Errorf("reading the change stream: %w", err)
			}
			if s.cursor.ID() == 0 {
				return batch{}, errReopen
			}
			continue
		}
		raw, split := parts.add(s.cursor.Current)
		if split {
			s.fragment = bytes.Clone(s.cursor.Current.Lookup("_id").Value)
		} else {
			raw = bytes.Clone(raw)
		}
		if raw != nil {
			e := parseEvent(raw, previous)
			b.events, b.bytes, previous = append(b.events, e), b.bytes+len(raw), e.ns
		}
	}
	token := bson.Raw(bytes.Clone(s.cursor.ResumeToken()))
	if !bytes.Equal(token, s.opening) {
		s.opening = nil
	}
	s.moveTo(token, len(b.events) == 0)
	b.position = s.position
	return b, nil
}

// moveTo sets the position to a token. caughtUp says that the server had no event after it.
func (s *stream) moveTo(token bson.Raw, caughtUp bool) {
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
	if caughtUp && s.opening == nil && !s.sharded {
		p.Through = later(p.Through, at)
	} else {
		p.Through = later(p.Through, justBefore(at))
	}
	// Lag is measured between two of the server's own times, so that a host's clock may be off.
	p.CurrentAt = time.Now()
	if now := s.session.OperationTime(); !caughtUp && now != nil && now.T > at.T {
		p.CurrentAt = p.CurrentAt.Add(-time.Duration(now.T-at.T) * time.Second)
	}
}

func (s *stream) close(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	if s.cursor != nil && s.cursor.ID() == 0 && s.cursorID != 0 {
		_ = s.client.Database(cmp.Or(s.scope.database(), "admin")).RunCommand(ctx, bson.D{
			{Key: "killCursors", Value: "$cmd.aggregate"}, {Key: "cursors", Value: bson.A{s.cursorID}},
		}).Err()
	}
	if s.cursor != nil {
		_ = s.cursor.Close(ctx)
	}
	s.session.EndSession(ctx)
}
