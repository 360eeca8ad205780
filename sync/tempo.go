package sync

import "time"

// A lane that is farBehind does without post-images until it is nearlyCurrent.
const (
	farBehind     = 3 * time.Second
	nearlyCurrent = time.Second
)

// tempo is how the stream is to be read. A change of it opens the stream again, and has no effect on what is written.
type tempo struct{ behind, hurried bool }

// after returns the tempo that follows a batch. awaited says that something will wait for the tail to catch up.
//
// Only an empty batch starts or ends a hurry. A busy stream needs none, and a stream that is opened again right after
// an event cannot vouch for that event's time until the source's next write.
func (t tempo) after(b batch, awaited bool) tempo {
	lag := time.Since(b.position.CurrentAt)
	t.behind = lag > farBehind || t.behind && lag > nearlyCurrent && len(b.events) > 0
	if len(b.events) == 0 {
		t.hurried = awaited
	}
	return t
}
