// Package matrix runs the real binary on every supported server version and topology, and has a real API server judge
// the Kubernetes manifest. All that starts a server needs the build tag matrix: run `make matrix`.
package matrix
