package redis

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/driftless-sync/driftless/internal/dev/testenv"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/sinks"
	"github.com/driftless-sync/driftless/sinks/sinktest"
)

func TestContract(t *testing.T) {
	t.Parallel()
	sinktest.Run(t, harness(connect(t, testenv.Redis(t))))
}

func harness(client redis.UniversalClient) sinktest.Harness {
	var cleaned sync.Map
	return sinktest.Harness{
		NewSink: func(t *testing.T, deployment string) sinks.Sink {
			if _, known := cleaned.LoadOrStore(deployment, true); !known {
				cleanUp(t, client, deployment)
			}
			return New(client, deployment)
		},
		Definition: func(target string) mapping.Definition {
			return mapping.Definition{Name: target, Key: target + ":{{_id}}", Format: mapping.FormatJSON}
		},
		Location: func(target, key string) mapping.Location { return mapping.Location{Key: target + ":" + key} },
		Visible: func(t *testing.T, target string) (map[string]string, error) {
			keys, err := matchingKeys(t.Context(), client, target+":*")
			if err != nil {
				return nil, err
			}
			bodies := map[string]string{}
			for _, key := range keys {
				body, err := client.Get(t.Context(), key).Result()
				if errors.Is(err, redis.Nil) {
					continue
				} else if err != nil {
					return nil, err
				}
				bodies[strings.TrimPrefix(key, target+":")] = body
			}
			return bodies, nil
		},
	}
}

func connect(tb testing.TB, url string) *redis.Client {
	tb.Helper()
	options, err := redis.ParseURL(url)
	if err != nil {
		tb.Fatal(err)
	}
	options.MaxRetries, options.ContextTimeoutEnabled = -1, true
	client := redis.NewClient(options)
	tb.Cleanup(func() { _ = client.Close() })
	return client
}

func matchingKeys(ctx context.Context, client redis.UniversalClient, pattern string) ([]string, error) {
	cluster, ok := client.(*redis.ClusterClient)
	if !ok {
		return client.Keys(ctx, pattern).Result()
	}
	var all []string
	var mutex sync.Mutex
	err := cluster.ForEachMaster(ctx, func(ctx context.Context, master *redis.Client) error {
		keys, err := master.Keys(ctx, pattern).Result()
		mutex.Lock()
		defer mutex.Unlock()
		all = append(all, keys...)
		return err
	})
	return all, err
}

// cleanUp removes, after the test, the deployment's ledgers and the keys that start with its name.
func cleanUp(tb testing.TB, client redis.UniversalClient, deployment string) {
	tb.Cleanup(func() {
		ctx := context.Background()
		keys, err := matchingKeys(ctx, client, deployment+"*")
		pipeline := client.Pipeline()
		for _, key := range append(keys, New(client, deployment).ledgers...) {
			pipeline.Unlink(ctx, key)
		}
		_, unlinkErr := pipeline.Exec(ctx)
		if err := errors.Join(err, unlinkErr); err != nil {
			tb.Error(err)
		}
	})
}
