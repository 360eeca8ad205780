package partitions

import (
	"slices"
	"syscall"
	"testing"

	"github.com/driftless-sync/driftless/internal/dev/e2e/drill"
)

func TestRollingRestartWithAChangedConfigRebuildsOnce(t *testing.T) {
	t.Parallel()
	w := itemsWorld(t, itemsConfig(3), 30)
	leaders := lead(w, 0, 1, 2)
	catchUp(w)
	stop := watchSearches(w)

	w.Config(itemsConfig(3) + withoutExtra)
	// A StatefulSet goes from the highest ordinal down, and waits for each pod.
	for partition, leader := range slices.Backward(leaders) {
		leader.Stop()
		touchAll(w)
		lead(w, partition)
		touchAll(w)
		w.AwaitExact(inBothWithoutExtra())
	}
	catchUp(w)
	stop()
	drill.Equal(t, "targets", status(w).phases(), []string{"tailing 2", "tailing 2"})
	drill.Equal(t, "indexes, with the control index", len(w.Indexes()), 2)
}

func TestStandbyWithTheFormerConfigFinishesTheRebuildAndUndoesNothing(t *testing.T) {
	t.Parallel()
	w := itemsWorld(t, itemsConfig(2), 30)
	old := lead(w, 0, 1)
	catchUp(w)
	standby := start(w, 0)
	standby.AwaitLog("standby")
	stop := watchSearches(w)

	// The new config arrives with partition 1, while partition 0, which starts and publishes generations, changes hands.
	w.Config(itemsConfig(2) + withoutExtra)
	standby.Signal(syscall.SIGSTOP)
	old[0].Stop()
	old[1].Stop()
	lead(w, 1)
	awaitPhases(w, "pending 1", "pending 1")
	touchAll(w)
	standby.Signal(syscall.SIGCONT)
	standby.AwaitLog("following the config of a process that started later")
	touchAll(w)
	w.AwaitExact(inBothWithoutExtra())
	awaitPhases(w, "tailing 2", "tailing 2")
	stop()
}
