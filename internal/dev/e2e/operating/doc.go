// Package operating tests what an operator sees of the real binary: the HTTP endpoints, status, logs and progress.
package operating
