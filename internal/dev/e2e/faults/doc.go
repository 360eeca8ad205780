// Package faults tests, through the real binary, that nothing drifts when processes, servers and people misbehave,
// and that verify finds and repairs what was changed behind the service's back.
package faults
