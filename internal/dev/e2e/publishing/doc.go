// Package publishing tests the entries under events. make test gives them a fake Kafka, and make matrix a real one.
//
//	make chaos TOPOLOGY=events
//
// injects faults into entries for both kinds of sink, and judges them by a change stream of its own.
package publishing
