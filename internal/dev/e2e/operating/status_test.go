package operating

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/dev/e2e/harness"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

func TestStatusWithAndWithoutAService(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	const bySKU = `
  - name: skus
    collection: %name%.items
    redis: {key: "%name%:skus:{{sku}}"}`
	w.Config(listening + inRedis + bySKU)
	w.Env = []string{"LISTEN=" + testenv.FreeAddr(t)}
	w.SetImages("items", true)
	w.Insert("items", `{"_id": 1, "sku": "a"}`)
	wantMatches(t, w.MustRun("status").Stdout, `^items +redis +pending +- +- +0$`, "^No service is running")

	s := start(t, w)
	s.awaitReadyz(200, "ready")
	w.Insert("items", `{"_id": "no sku"}`)
	s.awaitMetric(is(1), "dead_letters", `mapping="skus"`)
	testenv.Must(t, s.answers("/readyz", 200, "ready"))
	wantMatches(t, w.MustRun("status").Stdout,
		`^skus +redis +tailing +- +\S+s +1$`, `^redis +0 +\S+:\d+ +\S+s +\d\S+$`, "^1 dead letter: ")

	var printed, served map[string]any
	w.RunJSON(&printed, "status")
	_, _, body := s.request(http.MethodGet, "/status.json")
	testenv.Must(t, json.Unmarshal([]byte(body), &served))
	// Lag and headroom move between the two reads.
	moving := cmp.FilterPath(func(p cmp.Path) bool { return strings.Contains(p.GoString(), "_seconds") },
		cmp.Comparer(func(_, _ float64) bool { return true }))
	if diff := cmp.Diff(printed, served, moving); diff != "" {
		t.Errorf("status --json and /status.json differ:\n%s", diff)
	}
	wantMatches(t, body, `"phase":"tailing"`, `"oplog_headroom_seconds":\d`, `"dead_letters":1`, `"key":"[^,]*no sku`)
	s.Stop()

	w.Config(inRedis)
	if once := w.MustRun("run", "--once"); strings.Contains(once.Stderr, "\x1b") {
		t.Errorf("bars were drawn without a terminal: %q", once.Stderr)
	}
	wantMatches(t, w.MustRun("status").Stdout, `^items +redis +tailing +- +\S+s +0$`, `^redis +0 +nobody `,
		"^No service is running", "^skus in redis has left the config: `driftless retire skus`")
	quiet := w.Start("run")
	quiet.AwaitLog("leading")
	if strings.Contains(quiet.Stop().Stderr, "serving") {
		t.Error("it listens without http.listen")
	}
}

func TestHeldMappingIsExplained(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Config(listening + strings.Replace(inRedis, "{{_id}}", "{{sku}}", 1))
	w.Insert("items", `{"_id": 1, "sku": "a"}`)
	s := start(t, w)
	s.awaitReadyz(503, "mapping items in redis is held and not published: .*collMod")
	s.awaitMetric(is(1), "mapping_held")
	wantMatches(t, w.MustRun("status").Stdout, `^items +redis +held `, "^items in redis is held: .*collMod")

	w.SetImages("items", true)
	s.awaitReadyz(200, "ready")
	s.awaitMetric(is(0), "mapping_held")

	w.SetImages("items", false)
	w.Update("items", 1, `{"$set": {"sku": "b"}}`)
	s.awaitReadyz(503, "mapping items in redis is held and may have missed changes: ")
	s.awaitMetric(is(1), "mapping_gapped")
}

func TestSlowSnapshotShowsItsProgress(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Config("snapshot: {rate: 8}" + listening + inRedis)
	fill(w, 2000)
	s := start(t, w)
	s.awaitReadyz(503, `items in redis is not published yet: its snapshot is at \d+%`)
	follower := w.Start("run", "--once")
	s.awaitMetric(func(v float64) bool { return v > 0 && v < 1 }, "snapshot_progress_ratio")
	w.Eventually(func() error {
		if text := w.MustRun("status").Stdout; !strings.Contains(text, "% of 2000") {
			return fmt.Errorf("no progress in:\n%s", text)
		}
		return nil
	})
	const line = `snapshot progress.* mapping=items percent=\d+ done=[1-9]\d* total=2000 per_second=\d+ left=\d`
	s.AwaitLog(line)
	follower.AwaitLog(line)
}

func TestPartitionThatNobodyRunsIsNamed(t *testing.T) {
	t.Parallel()
	w := harness.New(t)
	w.Config("partitions: 2" + listening + inRedis)
	fill(w, 10)
	first := start(t, w, "--partition", "0")
	first.awaitMetric(is(1), "leader")
	first.awaitMetric(is(1), "unattended_partitions")
	wantMatches(t, w.MustRun("status").Stdout, "^Nobody runs partition 1: start `driftless run --partition 1`")
	testenv.Must(t, first.answers("/readyz", 503, "not published"))

	second := start(t, w, "--partition", "1")
	second.awaitMetric(is(1), "leader", `partition="1"`)
	first.awaitMetric(is(0), "unattended_partitions")
	first.awaitReadyz(200, "ready")
	second.awaitReadyz(200, "ready")
}

func TestHeadroomIsNullWithoutTheRightToReadTheOplog(t *testing.T) {
	t.Parallel()
	db := testenv.PrivateMongo(t, testenv.MongoOptions{Auth: true})
	w := harness.New(t, harness.WithMongo(db))
	testenv.Must(t, db.Client.Database("admin").RunCommand(t.Context(), bson.D{
		{Key: "createUser", Value: "sync"}, {Key: "pwd", Value: "pw-of-sync"},
		{Key: "roles", Value: bson.A{
			bson.M{"role": "read", "db": w.Name}, bson.M{"role": "readWrite", "db": w.StateDB.Name()},
		}},
	}).Err())
	uri, err := url.Parse(db.URI)
	testenv.Must(t, err)
	uri.User = url.UserPassword("sync", "pw-of-sync")
	w.MongoURI = uri.String()
	w.Config(inRedis)
	fill(w, 1)
	w.MustRun("run", "--once")
	wantMatches(t, w.MustRun("status", "--json").Stdout, `"oplog_headroom_seconds": null`, `"lag_seconds": \d`)
	wantMatches(t, w.MustRun("status").Stdout, `^redis +0 +nobody +\S+s +-$`)
}
