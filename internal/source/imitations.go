package source

import (
	"context"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
)

// Imitation returns why Driftless cannot sync from a server that only speaks MongoDB's protocol, or "" if it is none
// that is known. It takes the outcome of Hello, since the error names the hosts where the driver refuses the server.
func Imitation(ctx context.Context, client *mongo.Client, server Server, helloErr error) string {
	var build struct {
		Type     string        `bson:"_t"`
		Ferret   bson.RawValue `bson:"ferretdb"`
		FerretV1 string        `bson:"ferretdbVersion"`
	}
	hosts := strings.Join(server.Hosts, " ")
	if helloErr != nil {
		hosts = helloErr.Error()
	} else {
		// Without an answer, the rest has to do.
		_ = client.Database("admin").RunCommand(ctx, bson.D{{Key: "buildInfo", Value: 1}}).Decode(&build)
	}
	at := func(domain string) bool { return strings.Contains(strings.ToLower(hosts), domain) }
	var product string
	switch {
	case !build.Ferret.IsZero(), build.FerretV1 != "":
		product = "FerretDB"
	case at(".docdb.amazonaws.com"), at(".docdb-elastic.amazonaws.com"):
		product = "Amazon DocumentDB"
	case at(".cosmos.azure.com"), build.Type == "BuildInfoResponse",
		server.Internal["cosmos_versions"] != nil, server.Internal["documentdb_versions"] != nil:
		product = "Azure Cosmos DB or Azure DocumentDB"
	default:
		return ""
	}
	return "the source is " + product + ", which is not supported: it speaks MongoDB's protocol, but Driftless needs " +
		"MongoDB's own change stream, whose events carry the cluster time and pre-images, and snapshot reads at such a time"
}
