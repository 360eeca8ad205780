package partitions

import (
	"fmt"
	"testing"

	"github.com/driftless-sync/driftless/internal/dev/e2e/drill"
	"github.com/driftless-sync/driftless/internal/dev/e2e/harness"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

func TestDeadPartitionStopsNoOtherAndItsStandbyTakesOver(t *testing.T) {
	t.Parallel()
	w := itemsWorld(t, itemsConfig(3)+shortLease, 30)
	share := shares(t, w, 3)
	leaders := lead(w, 0, 1, 2)
	catchUp(w)
	standby := start(w, 1)
	standby.AwaitLog("standby")

	// Partition 0 is the one that starts and publishes generations.
	leaders[0].Kill()
	touchAll(w)
	awaitExactBut(w, drill.InBoth, share[0])
	leaders[1].Kill()
	w.Delete("items", share[1][0])
	touchAll(w)
	awaitExactBut(w, drill.InBoth, share[0])
	drill.Contains(t, "the standby's log", standby.AwaitLog(leading), "partition=1")

	start(w, 0)
	w.AwaitExact(drill.InBoth)
	drill.Equal(t, "targets", status(w).phases(), []string{"tailing 1", "tailing 1"})
}

func TestNothingIsPublishedOrSweptUntilEveryPartIsCopied(t *testing.T) {
	t.Parallel()
	w := itemsWorld(t, itemsConfig(3), 30)
	share := shares(t, w, 3)
	leaders := lead(w, 0, 1)
	awaitKeys := func(count int) {
		w.Eventually(func() error {
			if diff := w.Compare(drill.InRedis); len(diff.Missing)+len(diff.Stale) != count {
				return fmt.Errorf("want %d keys missing or stale: %w", count, diff.Err())
			}
			return nil
		})
	}
	awaitKeys(len(share[2]))
	touchAll(w)
	awaitKeys(len(share[2]))
	awaitPhases(w, "snapshot 0", "snapshot 0")
	drill.Equal(t, "documents that a wildcard finds", w.Hits("%name%-items*"), nil)
	last := lead(w, 2)[0]
	w.AwaitExact(drill.InBoth)
	catchUp(w)

	last.Stop()
	leaders[0].Stop()
	w.Config(itemsConfig(3) + withoutExtra)
	lead(w, 0)
	awaitKeys(len(share[0]) + len(share[1]))
	awaitPhases(w, "snapshot 1", "snapshot 1")
	drill.Equal(t, "keys", len(w.Keys("%name%:items:")), 30)
	w.AssertExact(drill.InSearch)
	lead(w, 2)
	w.AwaitExact(inBothWithoutExtra())
}

func TestHistoryLostInOnePartitionRebuildsAllWhileTheOthersTail(t *testing.T) {
	t.Parallel()
	source := testenv.PrivateMongo(t, testenv.MongoOptions{TinyOplog: true})
	w := itemsWorld(t, itemsConfig(2), 400, harness.WithMongo(source))
	share := shares(t, w, 2)
	leaders := lead(w, 0, 1)
	catchUp(w)
	leaders[1].Stop()
	deleted, changed := share[1][0], share[1][len(share[1])-1]
	w.Delete("items", deleted)
	w.Update("items", changed, `{"$set": {"n": 1}}`)
	testenv.Must(t, source.RollOplog(t.Context()))

	w.Config(itemsConfig(2) + "snapshot: {rate: 1, parallelism: 1}")
	slow := start(w, 1)
	slow.AwaitLog("history lost")
	leaders[0].AwaitLog("snapshot started.*cause=history_lost")
	w.Update("items", share[0][0], `{"$set": {"n": 2}}`)
	w.Delete("items", share[0][1])
	awaitExactBut(w, drill.InBoth, []int{deleted, changed})
	slow.Stop()

	w.Config(itemsConfig(2))
	lead(w, 1)
	w.AwaitExact(drill.InBoth)
	drill.Equal(t, "leases that partition 0 has taken", len(leaders[0].LogLines(leading)), 1)
}
