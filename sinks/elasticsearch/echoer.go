package elasticsearch

import (
	"context"

	"github.com/driftless-sync/driftless/sinks"
)

var _ sinks.Echoer = (*Sink)(nil)

// Echo implements [sinks.Echoer].
func (s *Sink) Echo(ctx context.Context, partition int) (string, error) {
	stored, _, err := (&writer{sink: s, term: term{partition: partition}}).readEcho(ctx)
	return stored.Echo, err
}
