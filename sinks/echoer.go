package sinks

import "context"

// Echoer is a Sink that can tell its echo without beginning a term. With it, a command that runs beside a service can
// make sure that the service writes to the same store as the command's own config names.
type Echoer interface {
	// Echo returns the name that [Writer.Echo] last stored for the partition, or "". It changes nothing.
	Echo(ctx context.Context, partition int) (string, error)
}
