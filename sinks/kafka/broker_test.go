//go:build matrix

package kafka

import (
	"testing"

	"github.com/driftless-sync/driftless/internal/dev/testenv"
	"github.com/driftless-sync/driftless/sinks/sinktest"
)

func TestARealBrokerKeepsTheContract(t *testing.T) {
	sinktest.RunEvents(t, harness(testenv.PrivateKafka(t).Addr))
}
