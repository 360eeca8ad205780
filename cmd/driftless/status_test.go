package main

import (
	"slices"
	"strings"
	"testing"

	"github.com/driftless-sync/driftless/internal/telemetry"
	"github.com/driftless-sync/driftless/sync"
)

func TestStatusSaysWhatTheSinkPutsOffWithoutItsSecrets(t *testing.T) {
	status := telemetry.Redacted(sync.Status{Targets: []sync.TargetStatus{
		{Mapping: "items", Sink: "elasticsearch", Phase: sync.PhaseTailing, Waiting: "waiting for the sink: hunter2 is busy"},
	}}, strings.NewReplacer("hunter2", "***").Replace)
	want := []string{"items in elasticsearch is waiting for the sink: *** is busy"}
	if got := targetRemarks(status.Targets); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
