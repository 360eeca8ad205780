// Package sync keeps sinks equal to a function of MongoDB collections.
//
// Once writes stop and a [Service] has caught up, every target holds exactly what its mapping makes of the source,
// whatever crashed in between. The one exception is a document that a sink refuses, which is absent and named in the
// dead letters.
//
// Each sink has a lane, and a lane works in terms. Any failure ends the term; the next one shuts out whatever the last
// still has in flight and replays from the checkpoint. That is the only way in which the package recovers. One change
// passes through these files, in order:
//
//	stream.go      reads events and queues them in batches
//	tail.go        applies each batch to every generation, and then moves on
//	changes.go     picks out a generation's events, and reduces them to one change for each document
//	replica.go     turns changes into versioned writes, reading MongoDB where images are not the whole truth
//	deliver.go     sends the writes until each is acknowledged or a dead letter
//	progress.go    decides how far the checkpoint may go
//	checkpoint.go  stores it, and its echo in the sink
//
// Beside the tail, review.go decides when a generation is needed, copy.go fills it and stages.go publishes it.
package sync
