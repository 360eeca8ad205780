// Package mapping turns a source document into its locations and a body, and works out what a change can affect. It
// does no I/O: MongoDB runs the filter, the pipeline and the queries that this package builds.
//
// [Compile] refuses a [Definition] whose result depends on anything but the data, or whose dependants cannot be found
// from a change. The [Mapping] that it returns answers these questions:
//
//   - Which collections are read? [Mapping.Matches], [Mapping.Joins].
//   - Where does a document belong, and as what? [Mapping.AppendLocations], [Mapping.AppendContent].
//   - Does an update matter? [Mapping.Uses], [Mapping.UsesJoined], [Mapping.MayMove], [Join.MayRelink].
//   - Which other document could take a location that one has left? [Mapping.Rivals].
//   - Which documents embed a joined one? [Join.Links], then [Join.LinkedParents].
//
// A Mapping never changes and is safe for concurrent use. Its results depend only on their arguments, and malformed
// BSON gives an error or a cautious answer, never a panic. Where a method answers "may", or builds a query, it may
// name too many documents, but never too few.
package mapping
