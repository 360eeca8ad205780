//go:build matrix

package publishing

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/dev/e2e/drill"
	"github.com/driftless-sync/driftless/internal/dev/e2e/harness"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

func TestARealBrokersRightsAndTopics(t *testing.T) {
	server := testenv.PrivateKafka(t, "auto.create.topics.enable=false")
	config := func(password string) string {
		return fmt.Sprintf(`
sinks: {kafka: {brokers: %q, sasl: {mechanism: plain, username: sync, password: %s}}}
events: [{name: orders, collection: "%%name%%.*", kafka: {topic: "%%name%%.{{$collection}}"}}]
source:
  enable_images: true`, server.Secured, password)
	}
	w := newWorld(t, server.Addr, config("wrong"))
	w.Insert("orders", bson.M{"_id": 1, "large": strings.Repeat("x", 9<<20)})
	drill.Mentions(t, w.Run("check").Stdout, "Kafka refuses the login")
	w.configure(config("secret"))
	drill.Mentions(t, w.Run("check").Stdout, "may not use transactions", "may not create, read and write driftless.", "may not write to ")
	w.Fails(1, "run --once", "access denied")

	client, err := kgo.NewClient(kgo.SeedBrokers(server.Addr))
	testenv.Must(t, err)
	defer client.Close()
	admin, own := kadm.NewClient(client), "driftless."+w.Name+"."
	for _, rights := range []*kadm.ACLBuilder{
		kadm.NewACLs().TransactionalIDs(own).Operations(kadm.OpWrite, kadm.OpDescribe),
		kadm.NewACLs().Topics(own).Operations(kadm.OpCreate, kadm.OpRead, kadm.OpWrite),
		kadm.NewACLs().Topics(w.Name).Operations(kadm.OpWrite, kadm.OpCreate, kadm.OpDescribeConfigs),
	} {
		_, err = admin.CreateACLs(t.Context(), rights.ResourcePatternType(kadm.ACLPatternPrefixed).Allow("User:sync"))
		testenv.Must(t, err)
	}
	_, err = admin.CreateTopic(t.Context(), 1, 1, map[string]*string{"max.message.bytes": new("30000000")}, w.Name+".orders")
	testenv.Must(t, err)
	w.Until("check passes", func() bool { return strings.Contains(w.Run("check").Stdout, "takes 30000000 bytes") })
	w.MustRun("check")
	w.Once()
	for i := range 8 { // waiting for each in turn would outlast a transaction
		w.Insert(fmt.Sprint("without_topic", i), `{"_id": 1}`)
	}
	w.Update("orders", 1, `{"$set": {"n": 1}}`)
	w.Once()
	drill.Contains(t, "the letter", w.Letters()[0].Reason, "there is no topic")
	w.Until("the event of over 16 MB is there", func() bool { all, _ := w.inKafka(); return fmt.Sprint(all) == "[update 1]" })
}

func TestStreamsUnderSentinelAndOnACluster(t *testing.T) {
	for name, options := range map[string]testenv.RedisOptions{"Sentinel": {Sentinel: true}, "cluster": {Cluster: true}} {
		t.Run(name, func(t *testing.T) {
			server := testenv.PrivateRedis(t, options)
			w := drill.New(t, `events: [{name: orders, collection: "%name%.orders", redis: {stream: "%name%.{{kind}}"}}]`, harness.WithRedis(server))
			w.Once()
			w.Start("run")
			want := map[string][]string{}
			insert := func() {
				for range 150 {
					id := len(want["a"]) + len(want["b"])
					kind := []string{"a", "b"}[id%2]
					w.Insert("orders", bson.M{"_id": id, "kind": kind})
					want[kind] = append(want[kind], fmt.Sprint(id))
				}
			}
			insert()
			if options.Cluster {
				testenv.Must(t, server.MoveSlot(t.Context(), w.Name+".a"))
			} else {
				testenv.Must(t, server.Failover(t.Context()))
			}
			insert()
			w.Eventually(func() error {
				for kind, ids := range want {
					var got []string
					for _, m := range w.Redis.XRange(t.Context(), w.Name+"."+kind, "-", "+").Val() {
						got = append(got, m.Values["key"].(string))
					}
					if !slices.Equal(got, ids) {
						return fmt.Errorf("the stream %s has %v", kind, got)
					}
				}
				return nil
			})
		})
	}
}

func TestASnapshotAndChangesOfAShardedCollection(t *testing.T) {
	source := testenv.PrivateMongo(t, testenv.MongoOptions{Shards: 2})
	w := newWorld(t, testenv.FakeKafka(t), toBoth+"    start: snapshot\nstate:\n  lease: 10s", harness.WithMongo(source))
	testenv.Must(t, w.Mongo.Database("admin").RunCommand(t.Context(),
		bson.D{{Key: "shardCollection", Value: w.Name + ".orders"}, {Key: "key", Value: bson.M{"_id": "hashed"}}}).Err())
	w.Insert("orders", drill.Numbered(1, 3500)...)
	w.killAfterTheFirstRecords(3500)
	w.Insert("orders", drill.Numbered(3501, 4000)...)
	w.Once()
	distinct := map[string]bool{}
	for _, e := range w.await(4000) {
		distinct[string(e.Key)] = true
	}
	drill.Equal(t, "documents", len(distinct), 4000)
}

func TestANewUUIDOnShardsIsNotTakenForAnotherCluster(t *testing.T) {
	source := testenv.PrivateMongo(t, testenv.MongoOptions{
		Shards: 2, Args: []string{"--setParameter=reshardingMinimumOperationDurationMillis=1"},
	})
	w := newWorld(t, "127.0.0.1:1", toRedis+"\nstate:\n  lease: 10s", harness.WithMongo(source))
	shard := func(command string, key bson.M, more ...bson.E) {
		testenv.Must(t, w.Mongo.Database("admin").RunCommand(t.Context(),
			append(bson.D{{Key: command, Value: w.Name + ".orders"}, {Key: "key", Value: key}}, more...)).Err())
	}
	shard("shardCollection", bson.M{"_id": "hashed"})
	w.Insert("other", `{"_id": 0}`)
	w.Insert("orders", `{"_id": 0}`)
	w.Once()
	for id, end := range []func(){
		func() { shard("reshardCollection", bson.M{"_id": 1}, bson.E{Key: "numInitialChunks", Value: 1}) },
		func() { w.Rename("other", "orders") },
		func() { shard("shardCollection", bson.M{"_id": 1}); w.Drop("orders") },
	} {
		end()
		w.Insert("orders", bson.M{"_id": id + 1})
		w.Once()
	}
	w.wantInRedis("[insert 1 insert 2 insert 3]")
}
