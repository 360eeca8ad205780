// Package drivers lists the types of sinks. A new type is a package that implements sinks.Sink or
// sinks.EventSink, and an entry in All.
package drivers

import (
	"context"
	"slices"

	"github.com/driftless-sync/driftless/internal/check"
	"github.com/driftless-sync/driftless/internal/config"
	"github.com/driftless-sync/driftless/internal/connect"
	"github.com/driftless-sync/driftless/internal/wiring"
	"github.com/driftless-sync/driftless/sinks"
	"github.com/driftless-sync/driftless/sinks/elasticsearch"
	"github.com/driftless-sync/driftless/sinks/kafka"
	"github.com/driftless-sync/driftless/sinks/redis"
)

// All is every type that a config can name.
var All = List{
	Of(config.SearchType, connect.Search, elasticsearch.New, check.Search),
	Of(config.RedisType, connect.Redis, redis.New, check.Redis),
	Of(config.KafkaType, connect.Kafka, kafka.New, check.Kafka),
}

// Driver is all that the commands know of one type of sink.
type Driver struct {
	kind  *config.SinkType
	open  func(clients *connect.Clients, deployment string, sink config.Sink) (wiring.Sink, error)
	check func(context.Context, *check.Checker)
}

// Of puts together how a type is read from the config, connected to, written to and checked.
func Of[Settings, Client, Store any](
	kind *config.SinkType, opener connect.Opener[Settings, Client], newStore func(_ Client, deployment string) Store,
	checkServer func(context.Context, *check.Checker),
) Driver {
	open := func(clients *connect.Clients, deployment string, sink config.Sink) (wiring.Sink, error) {
		client, err := connect.Add(clients, sink, opener)
		if err != nil {
			return wiring.Sink{}, err
		}
		opened, store := wiring.Sink{Sink: sink, Client: client}, any(newStore(client, deployment))
		opened.Store, _ = store.(sinks.Sink)
		opened.Events, _ = store.(sinks.EventSink)
		return opened, nil
	}
	return Driver{kind, open, checkServer}
}

// List is some drivers. Its methods take only sinks of their Types.
type List []Driver

// Types is what config needs of the list.
func (l List) Types() (types []*config.SinkType) {
	for _, driver := range l {
		types = append(types, driver.kind)
	}
	return types
}

func (l List) of(sink config.Sink) Driver {
	return l[slices.IndexFunc(l, func(driver Driver) bool { return driver.kind.Name == sink.Type })]
}

// Open is what wiring needs of the list.
func (l List) Open(clients *connect.Clients, deployment string, sink config.Sink) (wiring.Sink, error) {
	return l.of(sink).open(clients, deployment, sink)
}

// Check is what check needs of the list.
func (l List) Check(ctx context.Context, c *check.Checker) { l.of(c.Sink.Sink).check(ctx, c) }
