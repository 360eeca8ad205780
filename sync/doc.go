// Package sync keeps sinks equal to a function of MongoDB collections.
//
// Once writes stop and a [Service] has caught up, every target holds exactly what its mapping makes of the source,
// whatever crashed in between. The one exception is a document that a sink refuses, which is absent and named in the
// dead letters.
//
// Each sink has a lane, and a lane works in terms. A failure or an unknown outcome ends the term; the next one shuts
// out whatever the last still has in flight and replays from the checkpoint. One change passes through these files, in
// order:
//
//	stream.go      reads events, which event.go parses
//	feed.go        queues them in batches
//	tail.go        applies each batch to every generation, and then moves on
//	changes.go     picks out a generation's events, and reduces them to one change for each document
//	replica.go     turns changes into versioned writes, reading MongoDB where images are not the whole truth
//	outbox.go      keeps the highest write for each location
//	deliver.go     sends the writes until each is acknowledged or a dead letter
//	progress.go    decides how far the checkpoint may go
//	upkeep.go      decides when to make one
//	checkpoint.go  stores it, and its echo in the sink
//
// Between batches, reconcile.go acts on the catalog: review.go compares it with the source, and plan.go starts the
// generations that are needed. Beside the tail, copy.go fills them and stages.go publishes them.
//
// A call that is meant to end starts in command.go. It reaches the leader, in this process or another, through the
// state: ask.go leaves requests, and requests.go serves them.
package sync
