// Package partitions tests, through the real binary, that processes which split the work keep the same promise as one.
package partitions
