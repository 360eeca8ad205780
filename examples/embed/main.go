// Command embed shows how a program runs the syncer with a sink of its own. It copies a collection into memory, and
// prints it.
//
//	go run ./examples/embed -uri mongodb://localhost:27017 -collection shop.products
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"maps"
	"os"
	"slices"

	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/sync"
)

func main() {
	uri := flag.String("uri", "mongodb://localhost:27017", "a replica set")
	collection := flag.String("collection", "shop.products", "database.collection")
	state := flag.String("state", "driftless", "the database for checkpoints")
	flag.Parse()
	if err := run(context.Background(), os.Stdout, *uri, *collection, *state); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer, uri, collection, state string) error {
	client, err := mongo.Connect(options.Client().ApplyURI(uri))
	if err != nil {
		return err
	}
	defer func() { _ = client.Disconnect(ctx) }()

	sink := newMemory()
	service, err := sync.New(sync.Options{
		Name: "example", Source: client, State: client.Database(state),
		Lanes: []sync.Lane{{Name: "memory", Sink: sink, Mappings: []mapping.Definition{{
			Name: "documents", Collections: []string{collection}, Key: "{{_id}}", Format: mapping.FormatJSON,
		}}}},
	})
	if err != nil {
		return err
	}
	// A server would call service.Run in a goroutine instead, and read from the sink meanwhile.
	if _, err := service.RunOnce(ctx, 0); err != nil {
		return err
	}

	documents := sink.documents("documents")
	for _, key := range slices.Sorted(maps.Keys(documents)) {
		if _, err := fmt.Fprintln(out, key, documents[key]); err != nil {
			return err
		}
	}
	return nil
}
