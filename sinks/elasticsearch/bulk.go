package elasticsearch

import (
	"bytes"
	"slices"
	"strconv"
	"sync"

	"github.com/tidwall/gjson"

	"github.com/driftless-sync/driftless/sinks"
)

const (
	maxBulkBytes = 2 << 20
	minBulkBytes = 64 << 10
	// actionBytes is the length of an action line without its index, id and routing, rounded up.
	actionBytes = 100
)

// encodedSize is about the number of bytes that a write takes in a bulk request.
func encodedSize(write *sinks.Write) int {
	return actionBytes + len(write.Location.Key) + len(write.Location.Routing) + len(write.Body)
}

// bulkSize is the size of bulk that the server takes at present. It outlives terms.
type bulkSize struct {
	mu sync.Mutex
	// current is never above ceiling, which only falls.
	current, ceiling int
	// accepted is the largest bulk that the server took.
	accepted int
}

// isUntried reports whether a bulk may be over a limit that we have not met yet.
func (s *bulkSize) isUntried(size int) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return size > max(s.accepted, minBulkBytes)
}

func (s *bulkSize) get() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.current
}

// shrink follows a bulk that was too much for now. Bulks that fail together halve the size only once.
func (s *bulkSize) shrink(failed int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.current = min(s.current, max(failed/2, s.current/2, minBulkBytes))
}

// capBelow follows a bulk that will always be too large.
func (s *bulkSize) capBelow(failed int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ceiling = min(s.ceiling, max(failed/2, 1))
	s.current, s.accepted = min(s.current, s.ceiling), min(s.accepted, s.ceiling)
}

// grow follows a bulk that went well.
func (s *bulkSize) grow(sent int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.current = min(s.ceiling, s.current+sent/8)
	s.accepted = max(s.accepted, sent)
}

// bulkBuffer holds one bulk request and its reply.
type bulkBuffer struct {
	body  []byte
	reply bytes.Buffer
}

var bulkBuffers = sync.Pool{New: func() any { return new(bulkBuffer) }}

func (b *bulkBuffer) recycle() {
	if cap(b.body)+b.reply.Cap() <= 2*maxBulkBytes {
		b.reply.Reset()
		bulkBuffers.Put(b)
	}
}

// encode writes the request. The URL names the index of the first write, so only others name theirs.
func (b *bulkBuffer) encode(r route, writes []sinks.Write, positions []int) {
	size := 0
	for _, i := range positions {
		size += encodedSize(&writes[i])
	}
	body := slices.Grow(b.body[:0], size)
	first := writes[positions[0]].Location.Index
	for _, i := range positions {
		write := &writes[i]
		if write.Version.IsDelete() {
			body = append(body, `{"delete":{"_id":`...)
		} else {
			body = append(body, `{"index":{"_id":`...)
		}
		body = gjson.AppendJSONString(body, write.Location.Key)
		if write.Location.Index != first {
			body = gjson.AppendJSONString(append(body, `,"_index":`...), r.aliases[write.Location.Index])
		}
		if write.Location.Routing != "" {
			body = gjson.AppendJSONString(append(body, `,"routing":`...), write.Location.Routing)
		}
		body = strconv.AppendInt(append(body, `,"version":`...), int64(write.Version), 10)
		body = append(body, `,"version_type":"external_gte"}}`+"\n"...)
		if !write.Version.IsDelete() {
			body = append(append(body, write.Body...), '\n')
		}
	}
	b.body = body
}
