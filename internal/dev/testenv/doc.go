// Package testenv starts the real servers for tests, the demo and the benchmark, and puts faults in front of them.
//
// Most tests use the three servers that `make test` starts, and keep apart by name:
//
//	uri, database := testenv.Mongo(t), testenv.Name(t)
//
// A test that stops, breaks or reconfigures a server starts its own:
//
//	db := testenv.PrivateMongo(t, testenv.MongoOptions{TinyOplog: true})
//	testenv.Must(t, db.RollOplog(t.Context()))
//
// A test that only needs the network to misbehave uses [ProxyTCP] or [ProxySearch], also on a shared server.
//
// Functions named Start return errors and leave the Close to the caller. Those that take a [testing.TB] fail the test
// and clean up after it. Servers listen on loopback only. On Linux they die with the process that started them,
// however it ends. Programs are installed once into a cache outside the repository.
package testenv
