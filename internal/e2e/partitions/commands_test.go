package partitions

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/driftless-sync/driftless/internal/e2e/harness"
	"github.com/driftless-sync/driftless/internal/testenv"
)

// assertNames fails unless a command's output names the partition that nobody runs.
func assertNames(t *testing.T, command string, result harness.Result, partition int) {
	t.Helper()
	const nobody = `(nobody|no process)`
	named := fmt.Sprintf(`partitions?[ =]%d\b`, partition)
	if output := result.Stdout + result.Stderr; !regexp.MustCompile(
		`(?i)` + nobody + `.*` + named + `|` + named + `.*` + nobody).MatchString(output) {
		t.Errorf("%s does not say that nobody runs partition %d:\n%s", command, partition, output)
	}
}

func TestStatusVerifyAndResnapshotCoverAPartitionThatNobodyRuns(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	configure(w, 3, steadyLease, "")
	insertItems(w, 30)
	share := shares(t, w, 3)
	lead(w, 0, 2)
	assertNames(t, "run --once", catchUp(w), 1)
	w.AssertExact(harness.Items("items"))
	equal(t, "partitions that are led", status(w).led(), []bool{true, false, true})
	assertNames(t, "status", w.MustRun("status"), 1)

	for partition, ids := range share {
		key := func(id int) string { return fmt.Sprintf("%s:items:%d", w.Name, id) }
		testenv.Must(t, w.Redis.Del(t.Context(), key(ids[0])).Err())
		testenv.Must(t, w.Redis.Set(t.Context(), key(ids[1]), "{}", 0).Err())
		w.Search("PUT", fmt.Sprintf("/%%name%%-items/_doc/stray%d?refresh=true", partition), "{}")
	}
	type counts struct{ Checked, Missing, Stale, Extra, Repaired int }
	var report struct{ Targets []counts }
	found := w.RunJSON(&report, "verify")
	equal(t, "exit status of verify", found.Code, 3)
	equal(t, "differences", report.Targets, []counts{{Checked: 30, Extra: 3}, {Checked: 30, Missing: 3, Stale: 3}})
	assertNames(t, "verify", found, 1)
	equal(t, "exit status of verify --repair", w.RunJSON(&report, "verify", "--repair").Code, 0)
	equal(t, "repairs", []int{report.Targets[0].Repaired, report.Targets[1].Repaired}, []int{3, 6})
	w.AssertExact(harness.Items("items"))

	touchAll(t, w)
	assertNames(t, "resnapshot", w.MustRun("resnapshot"), 1)
	w.AssertExact(harness.Items("items"))
	after := status(w)
	equal(t, "targets", after.phases(), []string{"tailing 2", "tailing 2"})
	equal(t, "partitions that are led", after.led(), []bool{true, false, true})
}

func TestDeadLettersOfEveryPartitionAreListedAndRetried(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Config(steadyLease + `
partitions: 3
mappings:
  - collection: %name%.items
    elasticsearch:
      index: "%name%-items"
      mappings: {dynamic: strict, properties: {n: {type: long}, extra: {type: boolean}}}`)
	insertItems(w, 30)
	leaders := lead(w, 0, 1, 2)
	catchUp(w)
	for _, ids := range shares(t, w, 3) {
		w.Update("items", ids[0], `{"$set": {"unmapped": 1}}`)
	}
	contains(t, "the summary", catchUp(w).Stdout, "3 dead letters")
	leaders[2].Stop()
	var list struct {
		DeadLetters []struct{ Key string } `json:"dead_letters"`
	}
	assertNames(t, "dead-letters list", w.RunJSON(&list, "dead-letters", "list"), 2)
	equal(t, "dead letters listed", len(list.DeadLetters), 3)
	equal(t, "dead letters in the status", status(w).Targets[0].DeadLetters, 3)

	code, _ := w.Search("PUT", "/%name%-items/_mapping", `{"properties": {"unmapped": {"type": "long"}}}`)
	equal(t, "status of the new index mapping", code, 200)
	retried := w.MustRun("dead-letters", "retry")
	contains(t, "the summary", retried.Stdout, "3 dead letters; 0 left")
	assertNames(t, "dead-letters retry", retried, 2)
	w.AssertExact(harness.Items("items").SearchOnly())
}

func TestMissingOrOutOfRangePartitionIsBadUsage(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	insertItems(w, 1)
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
		configure(w, c.partitions, "", "")
		result := w.Run(strings.Fields(c.command)...)
		equal(t, "exit status of "+c.command, result.Code, 2)
		contains(t, "the message of "+c.command, result.Stderr, c.hint)
	}
	equal(t, "indexes and keys", append(w.Indexes(), w.Keys("%name%:")...), nil)
}
