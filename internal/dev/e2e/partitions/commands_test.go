package partitions

import (
	"fmt"
	"regexp"
	"strconv"
	"testing"

	"github.com/driftless-sync/driftless/internal/dev/e2e/drill"
	"github.com/driftless-sync/driftless/internal/dev/e2e/harness"
)

var nobodyRuns = regexp.MustCompile(`(?:Nobody runs partition |no process runs this partition.*\bpartition=)(\d+)`)

// assertNames fails unless a command's output names the partition that nobody runs, and no other.
func assertNames(t *testing.T, command string, result harness.Result, partition int) {
	t.Helper()
	named := map[string]bool{}
	for _, match := range nobodyRuns.FindAllStringSubmatch(result.Stdout+result.Stderr, -1) {
		named[match[1]] = true
	}
	drill.Equal(t, "partitions that "+command+" says nobody runs", named, map[string]bool{strconv.Itoa(partition): true})
}

func TestStatusVerifyAndResnapshotCoverAPartitionThatNobodyRuns(t *testing.T) {
	t.Parallel()
	w := itemsWorld(t, itemsConfig(3), 30)
	share := shares(t, w, 3)
	lead(w, 0, 2)
	assertNames(t, "run --once", catchUp(w), 1)
	w.AssertExact(drill.InBoth)
	drill.Equal(t, "partitions that are led", status(w).led(), []bool{true, false, true})
	assertNames(t, "status", w.MustRun("status"), 1)

	for partition, ids := range share {
		w.Command("DEL", "%name%:items:"+strconv.Itoa(ids[0]))
		w.Command("SET", "%name%:items:"+strconv.Itoa(ids[1]), "{}")
		w.Request("PUT", fmt.Sprintf("/%%name%%-items/_doc/stray%d?refresh=true", partition), "{}")
	}
	type counts struct{ Checked, Missing, Stale, Extra, Repaired int }
	var report struct{ Targets []counts }
	found := w.RunJSON(&report, "verify")
	drill.Equal(t, "exit status of verify", found.Code, 3)
	drill.Equal(t, "differences", report.Targets, []counts{{Checked: 30, Extra: 3}, {Checked: 30, Missing: 3, Stale: 3}})
	assertNames(t, "verify", found, 1)
	repaired := w.RunJSON(&report, "verify", "--repair")
	drill.Equal(t, "exit status of verify --repair", repaired.Code, 0)
	assertNames(t, "verify --repair", repaired, 1)
	drill.Equal(t, "repairs", []int{report.Targets[0].Repaired, report.Targets[1].Repaired}, []int{3, 6})
	w.AssertExact(drill.InBoth)

	touchAll(w)
	assertNames(t, "resnapshot", w.MustRun("resnapshot"), 1)
	w.AssertExact(drill.InBoth)
	after := status(w)
	drill.Equal(t, "targets", after.phases(), []string{"tailing 2", "tailing 2"})
	drill.Equal(t, "partitions that are led", after.led(), []bool{true, false, true})
}

func TestDeadLettersOfEveryPartitionAreListedAndRetried(t *testing.T) {
	t.Parallel()
	w := itemsWorld(t, `
partitions: 3
mappings:
  - collection: %name%.items
    elasticsearch:
      index: "%name%-items"
      mappings: {dynamic: strict, properties: {n: {type: long}, extra: {type: boolean}}}`, 30)
	leaders := lead(w, 0, 1, 2)
	catchUp(w)
	for _, ids := range shares(t, w, 3) {
		w.Update("items", ids[0], `{"$set": {"unmapped": 1}}`)
	}
	drill.Contains(t, "the summary", catchUp(w).Stdout, "3 dead letters")
	leaders[2].Stop()
	var list struct {
		DeadLetters []struct{ Key string } `json:"dead_letters"`
	}
	assertNames(t, "dead-letters list", w.RunJSON(&list, "dead-letters", "list"), 2)
	drill.Equal(t, "dead letters listed", len(list.DeadLetters), 3)
	drill.Equal(t, "dead letters in the status", status(w).Targets[0].DeadLetters, 3)

	w.Request("PUT", "/%name%-items/_mapping", `{"properties": {"unmapped": {"type": "long"}}}`)
	retried := w.MustRun("dead-letters", "retry")
	drill.Contains(t, "the summary", retried.Stdout, "3 dead letters; 0 left")
	assertNames(t, "dead-letters retry", retried, 2)
	w.AssertExact(drill.InSearch)
}

func TestMissingOrOutOfRangePartitionIsBadUsage(t *testing.T) {
	t.Parallel()
	w := itemsWorld(t, "", 1)
	for _, c := range []struct {
		partitions    int
		command, hint string
	}{
		{3, "run", "--partition 0 to 2"},
		{3, "run --once", "--partition 0 to 2"},
		{3, "run --partition 3", "0 to 2"},
		{3, "run --once --partition -1", "0 to 2"},
		{3, "run --partition pod-1", "pod-1"},
		{1, "run --partition 1", "no partition 1"},
	} {
		w.Config(itemsConfig(c.partitions))
		w.Fails(2, c.command, c.hint)
	}
	drill.Equal(t, "indexes and keys", append(w.Indexes(), w.Keys("%name%:")...), nil)
}

func TestRetireCoversAPartitionThatNobodyRuns(t *testing.T) {
	t.Parallel()
	const stays = `
partitions: 2
sinks: {elasticsearch: {url: "%search%"}, redis: {url: "%redis%"}}
mappings:
  - {name: stays, collection: "%name%.items", redis: {key: "%name%:items:{{_id}}"}}`
	w := itemsWorld(t, stays+`
  - name: goes
    collection: %name%.items
    elasticsearch: {index: "%name%-goes"}
    redis: {key: "%name%:goes:{{_id}}"}`, 30)
	catchUp(w)
	drill.Equal(t, "keys before", len(w.Keys("%name%:goes:")), 30)

	w.Config(stays)
	lead(w, 0)
	assertNames(t, "retire", w.MustRun("retire", "goes"), 1)
	drill.Equal(t, "keys", w.Keys("%name%:goes:"), nil)
	drill.Equal(t, "indexes", w.Indexes(), []string{w.Expand("driftless-%name%.control")})
	lead(w, 1)
	touchAll(w)
	w.AwaitExact(drill.InRedis)
	drill.Equal(t, "keys once every partition runs", w.Keys("%name%:goes:"), nil)
}
