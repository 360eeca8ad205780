package operating

import (
	"testing"

	"github.com/driftless-sync/driftless/internal/dev/e2e/harness"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

func TestClosingOplogWindowIsLogged(t *testing.T) {
	t.Parallel()
	db := testenv.PrivateMongo(t, testenv.MongoOptions{TinyOplog: true})
	w := harness.New(t, harness.WithMongo(db))
	proxy := w.ProxyRedis()
	w.Config(listening + inRedis)
	fill(w, 1)
	s := start(t, w)
	s.awaitReadyz(200, "ready")
	s.awaitMetric(above(0), "oplog_headroom_seconds")
	proxy.Refuse()
	w.Insert("items", `{"_id": "stuck"}`)
	s.awaitReadyz(503, "redis is failing")
	testenv.Must(t, db.RollOplog(t.Context()))
	s.awaitMetric(is(0), "oplog_headroom_seconds")
	s.AwaitLog("WARN.*the oplog window is closing.*sink=redis")
}
