package elasticsearch

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/elastic/go-elasticsearch/v8/esapi"
	"golang.org/x/sync/errgroup"

	"github.com/driftless-sync/driftless/internal/sinkfacts"
	"github.com/driftless-sync/driftless/sinks"
)

const (
	concurrentBulks = 3
	// shardWait is how long the server holds a write for a shard that is missing, before it says so.
	shardWait = 15 * time.Second
)

// The status keeps an entry for every item in the reply, so that positions do not shift.
var bulkReplyFields = []string{
	"items.*.status", "items.*.result", "items.*._index", "items.*.error.type", "items.*.error.reason",
	"items.*.error.caused_by.type", "items.*.error.caused_by.reason", "items.*.error.caused_by.caused_by.type",
	"items.*.error.caused_by.caused_by.reason", "items.*.error.header.processor_type", "error",
}

// writeCall is one call of Write. Its bulks name their writes by position, and each sets only those results.
type writeCall struct {
	sink    *Sink
	route   route
	writes  []sinks.Write
	results []sinks.Result
}

// Write implements [sinks.Writer]. A delete at a location that can hold no document is Applied, not Refused.
func (w *writer) Write(ctx context.Context, g sinks.Generation, writes []sinks.Write) ([]sinks.Result, error) {
	r, unwritable, err := w.routeFor(ctx, g, writes)
	if err != nil {
		return nil, err
	}
	d := &writeCall{sink: w.sink, route: r, writes: writes, results: make([]sinks.Result, len(writes))}
	positions, total := make([]int, 0, len(writes)), 0
	for i := range writes {
		write := &writes[i]
		result, settled := unwritable[write.Location.Index]
		if reason := whyUnsendable(write); reason != "" {
			result, settled = sinks.Result{Outcome: sinks.Refused, Reason: reason}, true
		}
		switch {
		case !settled:
			positions = append(positions, i)
			total += encodedSize(write)
		case result.Outcome != sinks.Refused || !write.Version.IsDelete():
			d.results[i] = result
		}
	}
	r.deletes.add(writes)
	if err := d.sendAll(ctx, positions, total); err != nil {
		return nil, err
	}
	if err := d.repeatOvertakenDeletes(ctx, positions); err != nil {
		return nil, err
	}
	return d.results, nil
}

// routeFor returns a route to every index that the writes name, or else a result for that name.
func (w *writer) routeFor(ctx context.Context, g sinks.Generation, writes []sinks.Write) (
	route, map[string]sinks.Result, error,
) {
	r := w.route(g.Number)
	var missing []string
	for i := range writes {
		public := writes[i].Location.Index
		if (i == 0 || public != writes[i-1].Location.Index) && r.aliases[public] == "" {
			missing = append(missing, public)
		}
	}
	if len(missing) == 0 {
		return r, nil, nil
	}
	slices.Sort(missing)
	missing = slices.Compact(missing)
	p, err := decodeOptions(g.Definition)
	if err != nil {
		return r, nil, err
	}
	defer w.lock(g.Owner)()
	r, unwritable, err := w.makeWritable(ctx, g, p, missing)
	if err != nil && !errors.Is(busyIfBlocked(err), sinks.ErrBusy) {
		return r, nil, err
	}
	for _, public := range r.missing(missing) {
		if _, settled := unwritable[public]; settled {
			continue
		}
		if err == nil {
			return r, nil, errLost(w.sink.names.physical(public, g.Number))
		}
		unwritable[public] = sinks.Result{Outcome: sinks.Deferred, Reason: err.Error()}
	}
	return r, unwritable, nil
}

// whyUnsendable says why a write would break the lines of a bulk request, or returns "".
func whyUnsendable(write *sinks.Write) string {
	switch {
	case write.Location.Key == "":
		return "the id is empty"
	case !utf8.ValidString(write.Location.Key), !utf8.ValidString(write.Location.Routing):
		return "the id or the routing is not valid UTF-8"
	case !write.Version.IsDelete() && (len(write.Body) == 0 || bytes.IndexByte(write.Body, '\n') >= 0):
		return "the body is not one line of JSON"
	}
	return ""
}

// sendAll sends the writes in bulks of about equal size.
func (d *writeCall) sendAll(ctx context.Context, positions []int, total int) error {
	limit := d.sink.bulkSize.get()
	if total <= limit {
		return d.send(ctx, positions)
	}
	share := total / (total/limit + 1)
	// A failed bulk lets those that are under way finish: cutting them off would leave their outcome unknown too.
	group, failed := errgroup.WithContext(ctx)
	group.SetLimit(concurrentBulks)
	for len(positions) > 0 {
		n, size := 1, encodedSize(&d.writes[positions[0]])
		for ; n < len(positions) && size < share; n++ {
			if size += encodedSize(&d.writes[positions[n]]); size > limit {
				break
			}
		}
		bulk := positions[:n]
		positions = positions[n:]
		group.Go(func() error {
			if failed.Err() != nil {
				return ctx.Err()
			}
			return d.send(ctx, bulk)
		})
	}
	return group.Wait()
}

// send makes one bulk request, and more only for writes that surely were not applied.
func (d *writeCall) send(ctx context.Context, positions []int) error {
	if len(positions) == 0 || ctx.Err() != nil {
		return ctx.Err()
	}
	b := bulkBuffers.Get().(*bulkBuffer)
	b.encode(d.route, d.writes, positions)
	size := len(b.body)
	request := esapi.BulkRequest{
		Index:    sinkfacts.InPath(d.route.aliases[d.writes[positions[0]].Location.Index]),
		Body:     bytes.NewReader(b.body),
		Pipeline: d.route.pipeline, FilterPath: bulkReplyFields, Timeout: shardWait,
		Header: http.Header{"Content-Type": {"application/x-ndjson"}},
	}
	transport := d.sink.transport
	if d.sink.bulkSize.isUntried(size) {
		transport = expectContinue{transport}
	}
	// An item's error may quote its document, in the reason and again in the cause.
	limit := int64(1<<20 + 4*size + len(positions)<<12)
	if err := exchange(ctx, transport, request, &b.reply, limit); err != nil {
		// The buffer is not reused: the HTTP client may still be reading it.
		return d.handleFailedBulk(ctx, positions, size, err)
	}
	dropped, err := d.readResults(b.reply.Bytes(), positions, size)
	b.recycle()
	if err != nil {
		return writeError(err)
	}
	return d.deleteDropped(ctx, dropped)
}

// handleFailedBulk deals with a bulk that failed as a whole.
func (d *writeCall) handleFailedBulk(ctx context.Context, positions []int, size int, err error) error {
	result := sinks.Result{Outcome: sinks.Refused, Reason: err.Error()}
	switch k := kindOf(err); {
	case k == kindBusy:
		d.sink.bulkSize.shrink(size)
		result.Outcome = sinks.Deferred
	case k == kindBlocked:
		result.Outcome = sinks.Deferred
	case len(positions) > 1 && (k == kindTooLarge || k == kindMalformed):
		if k == kindTooLarge {
			d.sink.bulkSize.capBelow(size)
		}
		half := len(positions) / 2
		if err := d.send(ctx, positions[:half]); err != nil {
			return err
		}
		return d.send(ctx, positions[half:])
	case k == kindTooLarge:
		result.Reason = fmt.Sprintf("the document is too large for the search server (%d bytes, HTTP 413): exclude "+
			"its large fields, or raise http.max_content_length or the limit of the proxy", size)
		result.Retry = size < minBulkBytes // no limit is meant to be that low
	case k != kindMalformed:
		// A proxy may answer a body that it finds too large by hanging up.
		if k == kindUnknown && ctx.Err() == nil && (d.sink.bulkSize.isUntried(size) || suggestsOverload(err)) {
			d.sink.bulkSize.shrink(size)
		}
		return writeError(err)
	}
	for _, i := range positions {
		d.results[i] = result
	}
	return nil
}

// suggestsOverload tells the failures that smaller bulks may cure from those that would only make the copy slower.
func suggestsOverload(err error) bool {
	if f, ok := errors.AsType[*failure](err); ok {
		return f.status == http.StatusTooManyRequests || f.status == http.StatusGatewayTimeout
	}
	return errors.Is(err, context.DeadlineExceeded)
}

// writeError is for a failure that gives the writes no results.
func writeError(err error) error {
	if kindOf(err) == kindUnknown {
		return fmt.Errorf("cannot write documents: %w: %w", sinks.ErrUnanswered, err)
	}
	return fencedIfGone(fmt.Errorf("cannot write documents: %w", err))
}

// readResults sets the results from a bulk's reply, and returns the writes that an ingest pipeline dropped.
func (d *writeCall) readResults(reply []byte, positions []int, size int) (dropped []int, err error) {
	busy := false
	err = parseBulkReply(reply, len(positions), func(n int, item bulkItem) error {
		i := positions[n]
		switch {
		case item.failure == "" && item.noop:
			dropped = append(dropped, i)
			return nil
		case item.failure == "" && item.status/100 == 2,
			item.failure == "" && item.status == http.StatusNotFound && d.writes[i].Version.IsDelete():
			return nil
		case item.isConflict():
			d.results[i].Outcome = sinks.Superseded
			return nil
		}
		f := item.decodeFailure()
		switch k := f.kind(); k {
		case kindBusy, kindBlocked:
			busy = busy || k == kindBusy
			d.results[i] = sinks.Result{Outcome: sinks.Deferred, Reason: f.text()}
		case kindRejected, kindMalformed, kindTooLarge:
			d.results[i] = sinks.Result{Outcome: sinks.Refused, Reason: f.text(), Retry: k == kindRejected && f.mayPass()}
		default:
			return fmt.Errorf("%s: %w", d.writes[i].Location.Index, f)
		}
		return nil
	})
	if busy {
		d.sink.bulkSize.shrink(size)
	} else if err == nil {
		d.sink.bulkSize.grow(size)
	}
	return dropped, err
}
