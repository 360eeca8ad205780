package wiring

import (
	"bytes"
	"encoding/json"
	"errors"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/driftless-sync/driftless/internal/config"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

func TestLoggerFollowsTheConfigAndMasksItsSecrets(t *testing.T) {
	const secret = `s3cr"et-pw`
	cfg, err := config.Parse("driftless.yaml", []byte(`
log: {level: warn, format: json}
source: {uri: db}
sinks: {redis: {url: cache, password: '`+secret+`'}}
mappings: [{collection: a.b, redis: {key: "b:{{_id}}"}}]`), config.RedisType)
	testenv.Must(t, err)
	var out bytes.Buffer
	log := NewLogger(cfg, &out)
	log.Info("below the level")
	log.With("text", "a\n"+secret).Warn("saw "+secret, "error", errors.New(secret), "for", time.Minute)

	var line map[string]string
	testenv.Must(t, json.Unmarshal(out.Bytes(), &line))
	delete(line, "time")
	want := map[string]string{"level": "WARN", "msg": "saw ***", "text": "a\n***", "error": "***", "for": "1m0s"}
	if diff := cmp.Diff(want, line); diff != "" {
		t.Error(diff)
	}
}
