// Package stored tests that what a release stored, in the state database and in the sinks, opens whole in every later
// one.
//
// Each directory under testdata is a fixture: all that a real run left behind, named after the formats that it has.
// A fixture is never edited or removed. After raising a format, add the next one with
//
//	go test ./internal/dev/e2e/stored -run TestTodaysFormatsHaveAFixture -update
//
// A fixture comes from other servers, so restoring it replaces what binds it to them: the deployment's name, with the
// dead letters' ids that are made from it, the UUIDs of collections and indexes, the place of checkpoints and jobs in
// the oplog, and the epoch of all times and versions. The tests therefore do not show that a stored resume token is
// still accepted. All else is restored as it was written.
package stored
