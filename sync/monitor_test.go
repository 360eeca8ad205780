package sync

import (
	"testing"
	"time"
)

// /readyz shows a lane's problem as soon as the monitor has it, and must do so within 15 seconds of the first refusal.
func TestRefusingSinkIsAProblemWithinFifteenSeconds(t *testing.T) {
	const promised, forTheServers = 15 * time.Second, 5 * time.Second
	const longestPause = 2 * maxDeferralBackoff // with its jitter
	for how, worst := range map[string]time.Duration{
		"by a write": deferralGrace + longestPause,
		"while idle": sinkCheckInterval + busyCheckpointInterval,
	} {
		if worst > promised-forTheServers {
			t.Errorf("a refusal is noticed %s only after %s", how, worst)
		}
	}
}
