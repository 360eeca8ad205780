package tail

import (
	"time"

	"github.com/driftless-sync/driftless/sync/internal/changestream"
	"github.com/driftless-sync/driftless/sync/internal/checkpoint"
)

// A lane that is far behind does without post-images until it is nearlyCurrent.
const nearlyCurrent = time.Second

// streamMode is how the stream is read. A change of it opens the stream again, and has no effect on what is written.
type streamMode struct{ behind, fastPoll bool }

// after returns the mode that follows a batch.
//
// The poll interval changes only after an empty batch. Changing it reopens the stream, and a stream reopened right
// after an event cannot confirm that event's time until MongoDB's next write.
func (m streamMode) after(b changestream.Batch, awaited bool) streamMode {
	lag := time.Since(b.Position.CurrentAt)
	m.behind = lag > checkpoint.FarBehind || m.behind && lag > nearlyCurrent && len(b.Events) > 0
	if len(b.Events) == 0 {
		m.fastPoll = awaited
	}
	return m
}
