package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
)

const (
	peerDefault = "Monstache, default"
	peerTuned   = "Monstache, tuned"
)

// tuning is a config of the peer.
type tuning struct {
	name, toml string
	// parks gives the peer an index without refreshes for a snapshot, which an operator would have to arrange.
	parks bool
}

var (
	defaults      = tuning{name: peerDefault}
	forThroughput = tuning{name: peerTuned, parks: true, toml: `enable-easy-json = true
elasticsearch-max-bytes = 4194304
direct-read-split-max = -1
gtm-settings = {channel-size = 4096, buffer-size = 32, buffer-duration = "75ms"}`}
	forDelay = tuning{name: peerTuned, toml: "enable-easy-json = true\nelasticsearch-max-docs = 1"}
)

const (
	throughputNote = " The tuned peer has `enable-easy-json`, bulks of 4 MB, one reader and a channel of 4,096 events."
	delayNote      = " The tuned peer has `enable-easy-json` and sends each document alone."
)

// tunings returns the peer's defaults and a tuning, or nothing if there is no peer.
func (t *trial) tunings(tuned tuning, note string) []tuning {
	if t.options.Peer == "" {
		return nil
	}
	t.result.Method += note
	return []tuning{defaults, tuned}
}

// startPeer follows a source from a time on, or copies it and follows it from now if the time is zero.
func (t *trial) startPeer(with tuning, from *source, to *index, since bson.Timestamp) (processes, error) {
	work := fmt.Sprintf("direct-read-namespaces = [%q]", from.namespace())
	if !since.IsZero() {
		work = fmt.Sprint("resume-from-timestamp = ", int64(since.T)<<32|int64(since.I))
	}
	// One second is the peer's flush for a plain tail. Beside a snapshot it would pick five, and look slower.
	text := fmt.Sprintf(`mongo-url = %q
elasticsearch-urls = [%q]
config-database-name = %q
change-stream-namespaces = [%[4]q]
mapping = [{namespace = %[4]q, index = %q}]
elasticsearch-max-seconds = 1
%s
%s
`, t.servers.MongoURI, t.servers.SearchURL, t.stateDatabase().Name(), from.namespace(), to.name, work, with.toml)
	config := filepath.Join(t.dir, to.name+".toml")
	if err := os.WriteFile(config, []byte(text), 0o600); err != nil {
		return nil, err
	}
	p, err := t.launch(t.options.Peer, "-f", config)
	return processes{p}, err
}

func (t *trial) peerSnapshot(with tuning, of *source) (sample, error) {
	x := t.nameIndex(t.newName())
	err := x.create(t.ctx)
	if err == nil && with.parks {
		err = x.park(t.ctx)
	}
	if err != nil {
		return nil, err
	}
	watch := t.startWatch()
	running, err := t.startPeer(with, of, x, bson.Timestamp{})
	if err != nil {
		return nil, err
	}
	err = t.await(running, 100*time.Millisecond, func() error { return x.received(t.ctx, of.documents) })
	if err == nil && with.parks {
		err = x.unpark(t.ctx)
	}
	if err != nil {
		return nil, err
	}
	measured, err := t.finish(watch, running, x, of.tally, of.documents)
	if err != nil {
		return nil, err
	}
	return measured, x.checkSettings(t.ctx)
}
