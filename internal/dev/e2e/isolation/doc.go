// Package isolation tests that a fault or a change costs only what it touches, by counting writes and commands.
package isolation
