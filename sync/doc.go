// Package sync keeps sinks equal to a function of MongoDB collections.
//
// Once writes stop and a [Service] has caught up, every target holds exactly what its mapping makes of the source,
// whatever crashed in between. The one exception is a document that a sink refuses, which is absent and named in the
// dead letters.
//
// This package holds the API and the calls that are meant to end. Those reach the leader, in this process or another,
// through requests in the state. The leader's work is in the packages under internal, which docs/design.md describes.
package sync
