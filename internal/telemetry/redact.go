package telemetry

import (
	"slices"

	"github.com/driftless-sync/driftless/sync"
)

// Redacted returns a copy of a status with its texts redacted. Doing that to the JSON instead could break its syntax.
func Redacted(status sync.Status, redact func(string) string) sync.Status {
	status.Name = redact(status.Name)
	status.Lanes, status.Targets = slices.Clone(status.Lanes), slices.Clone(status.Targets)
	for i, target := range status.Targets {
		status.Targets[i].Mapping, status.Targets[i].Reason = redact(target.Mapping), redact(target.Reason)
	}
	for i := range status.Lanes {
		status.Lanes[i].Problem = redact(status.Lanes[i].Problem)
	}
	status.RecentDeadLetters = slices.Clone(status.RecentDeadLetters)
	for i := range status.RecentDeadLetters {
		letter := &status.RecentDeadLetters[i]
		for _, text := range []*string{&letter.Mapping, &letter.Key, &letter.Index, &letter.Collection, &letter.Reason} {
			*text = redact(*text)
		}
	}
	return status
}
