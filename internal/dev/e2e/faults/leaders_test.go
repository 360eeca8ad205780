package faults

import (
	"net/http"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/driftless-sync/driftless/internal/dev/e2e/drill"
	"github.com/driftless-sync/driftless/internal/dev/e2e/harness"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

func TestStandbyTakesOver(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		lease string
		end   func(*harness.Process)
	}{
		"after a kill": {"4s", (*harness.Process).Kill},
		"after a clean stop, without waiting for the lease": {"1h", func(p *harness.Process) { p.Stop() }},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := drill.New(t, drill.Redis+"state:\n  lease: "+c.lease)
			w.Insert("items", drill.Products(20)...)
			leader := w.Serve(1)
			standby := w.Start("run")
			standby.AwaitLog("standby")
			steps, stop := w.Churn("items", 3, 30)
			w.Until("the writes are under way", func() bool { return steps.Load() > 30 })
			drill.Equal(t, "the standby led early", standby.LogLines("leading"), nil)
			c.end(leader)
			standby.AwaitLog("leading")
			stop()
			w.AwaitExact(drill.InRedis)
			drill.Snapshots(t, standby.Stop().Stderr)
		})
	}
}

func TestNextLeaderContinuesAKilledSnapshotFromItsSavedProgress(t *testing.T) {
	t.Parallel()
	w := drill.New(t, drill.Search+"snapshot: {rate: 80, parallelism: 1}\nstate:\n  lease: 4s")
	w.Insert("items", drill.Numbered(1, 100)...)
	proxy := w.ProxySearch()
	stalled, _ := w.Stall(proxy, "70")
	leader := w.Start("run")
	stalled()
	w.Until("progress is saved", func() bool { return w.Status()["items/elasticsearch"].Progress.Done >= 40 })
	leader.Kill()

	var copiedAgain atomic.Bool
	proxy.SetHook(func(r testenv.SearchRequest) testenv.Fault {
		if slices.ContainsFunc(r.Items, func(item testenv.BulkItem) bool { return item.ID == "3" }) {
			copiedAgain.Store(true)
		}
		return testenv.Fault{}
	})
	w.Delete("items", 1)
	w.Update("items", 2, `{"$set": {"n": 0}}`)
	w.Config(drill.Search)
	next := w.Serve(1)
	w.AwaitExact(drill.InSearch)
	drill.Mentions(t, next.Log(), "snapshot continues")
	drill.Snapshots(t, next.Log())
	drill.Equal(t, "the first page was copied again", copiedAgain.Load(), false)
}

func TestLeaderPausedBeyondGCDeletesChangesNothingWhenItWakes(t *testing.T) {
	t.Parallel()
	w := drill.New(t, drill.BothSinks+"state:\n  lease: 6s")
	w.Insert("items", drill.Numbered(1, 2)...)
	proxy := w.ProxySearch()
	leader := w.Serve(2)
	late := holdWrites(w, proxy, "1")
	w.Update("items", 1, `{"$set": {"n": -1}}`)
	late.await()
	leader.Signal(syscall.SIGSTOP)
	w.Update("items", 2, `{"$set": {"n": -2}}`) // waits in the sleeper's sockets

	w.Config(drill.BothSinks)
	next := w.Start("run")
	next.AwaitLog("leading")
	w.Delete("items", 1)
	w.Delete("items", 2)
	w.Insert("items", `{"_id": 3}`)
	w.AwaitExact(drill.InBoth)
	awaitDeletesForgotten(w, "%name%-items")
	indexes := w.Indexes()

	late.repeat()
	late.release()
	leader.Signal(syscall.SIGCONT)
	leader.AwaitLog("lost the lease")
	leader.AwaitLog("standby")
	leader.Stop()
	w.AssertExact(drill.InBoth)
	drill.Equal(t, "indexes", w.Indexes(), indexes)
	w.Insert("items", `{"_id": 4}`)
	w.AwaitExact(drill.InBoth)
	drill.Snapshots(t, next.Stop().Stderr)
}

// awaitDeletesForgotten returns when the index would let an older write undo any delete so far.
func awaitDeletesForgotten(w drill.World, index string) {
	probe := "/" + index + "/_doc/probe?refresh=true&version_type=external&version="
	w.Request("PUT", "/"+index+"/_settings", `{"gc_deletes": "1s"}`)
	w.Request("PUT", probe+"1", `{}`)
	w.Request("DELETE", probe+"2", "")
	w.Until("the delete is forgotten", func() bool {
		status, _ := w.Search("PUT", probe+"1", `{}`)
		return status == http.StatusCreated
	})
	w.Request("DELETE", probe+"2", "")
}

func TestStandbyPutsItsNewerConfigInPlaceOnlyOnceItLeads(t *testing.T) {
	t.Parallel()
	w := drill.New(t, drill.Redis)
	w.Insert("items", `{"_id": 1, "n": 1}`)
	leader := w.Serve(1)
	w.Config(drill.Redis + "\n    exclude: [n]")
	standby := w.Start("run")
	standby.AwaitLog("standby: .*takes effect")
	w.Insert("items", `{"_id": 2, "n": 2}`)
	w.AwaitExact(drill.InRedis)
	leader.Stop()
	shaped := drill.InRedis
	shaped.Stages = `[{"$unset": "n"}]`
	w.AwaitExact(shaped)
}
