// Package chaos runs seeded rounds of random writes and random faults against the real binary and its standby, and
// ends each round by asking the oracle.
//
// A rebuild mends any drift, and so hides it. Most rounds therefore have only faults that the product must survive
// without one, and fail if a generation was started.
//
// In the topology "single" each world has servers of its own. In "production" they all share three MongoDB members,
// three search nodes and a Redis under Sentinel, and have only their proxies to themselves. In both, a reader searches
// for documents that no write touches.
//
// The seed fixes the faults, their order and their targets. Timing is left to the machine, so a failing seed may
// need several runs to fail again.
package chaos
