// Package elasticsearch is the sink for Elasticsearch 8 and 9 and OpenSearch 2 and 3.
package elasticsearch

import (
	"github.com/elastic/go-elasticsearch/v8/esapi"

	"github.com/driftless-sync/driftless/sinks"
)

const markerKey = "driftless"

// Sink is one deployment's part of a search cluster.
type Sink struct {
	sinks.Sink
	sinks.Reader
	transport  esapi.Transport
	deployment string
}

// New returns the sink of a deployment. The transport must not retry.
func New(transport esapi.Transport, deployment string) *Sink {
	return &Sink{transport: transport, deployment: deployment}
}
