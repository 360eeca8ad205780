//go:build matrix

package matrix

import (
	"fmt"
	"regexp"
	"strconv"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/dev/e2e/chaos/shop"
	"github.com/driftless-sync/driftless/internal/dev/e2e/drill"
	"github.com/driftless-sync/driftless/internal/dev/e2e/harness"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

// site is a world with a stocked shop.
type site struct {
	drill.World
	*shop.Shop
	t        *testing.T
	services []*harness.Process
	seed     uint64
}

func newSite(t *testing.T, moreConfig string, uniqueSKUs bool, servers ...harness.Option) *site {
	w := newWorld(t, shop.Config+moreConfig, servers...)
	s := &site{World: w, Shop: shop.Open(t, w.World), t: t}
	s.Stock(uniqueSKUs)
	return s
}

func (s *site) serve(partitions int) {
	for partition := range partitions {
		s.services = append(s.services, s.Start("run", "--partition", strconv.Itoa(partition)))
	}
	s.AwaitLines(s.services[0], "snapshot published", 2*len(shop.Mappings))
}

// duringWrites takes a step during random writes, after which the sinks must become exact.
func (s *site) duringWrites(what string, step func(*shop.Writer)) {
	s.t.Helper()
	s.t.Log(what)
	s.seed++
	writer := s.Write(s.seed)
	writer.AwaitWrites(10)
	step(writer)
	writer.AwaitWrites(20)
	writer.Stop()
	s.AwaitExact(shop.Targets()...)
}

// assertNoRebuild shows that exactness was kept, and not restored by a snapshot.
func (s *site) assertNoRebuild() {
	s.t.Helper()
	drill.Equal(s.t, "snapshots", len(s.services[0].LogLines("snapshot started")), 2*len(shop.Mappings))
}

// check runs the command, which must find no error, and say each of these things.
func (s *site) check(patterns ...string) {
	s.t.Helper()
	drill.Mentions(s.t, s.MustRun("check").Stdout, append(patterns, "(?m)^0 errors")...)
}

// checkWithPlainRedisURL leaves the topology out of the config, which must be the only error.
func (s *site) checkWithPlainRedisURL(fix string) {
	s.t.Helper()
	s.Config(`sinks: {elasticsearch: {url: "%search%"}, redis: {url: "%redis%"}}` + "\n" + shop.Config)
	drill.Mentions(s.t, s.Fails(1, "check", "found 1 error").Stdout, fix)
}

func (s *site) resnapshotAndVerify() {
	s.duringWrites("resnapshot", func(*shop.Writer) { s.MustRun("resnapshot") })
	s.duringWrites("verify", func(*shop.Writer) { s.MustRun("verify") })
}

func TestThreeMembersWithElectionsAndALaggingSecondary(t *testing.T) {
	t.Parallel()
	ctx, mongo := t.Context(), testenv.PrivateMongo(t, testenv.MongoOptions{Members: 3})
	s := newSite(t, "snapshot: {read_preference: secondary, rate: 400}", true, harness.WithMongo(mongo))
	s.duringWrites("first snapshot", func(*shop.Writer) { s.serve(1) })
	for range 2 {
		s.duringWrites("step-down", func(*shop.Writer) { testenv.Must(t, mongo.StepDown(ctx)) })
	}
	s.duringWrites("killed primary", func(*shop.Writer) {
		primary, err := mongo.Primary(ctx)
		testenv.Must(t, err)
		primary.Kill()
		s.AwaitFlow()
		testenv.Must(t, primary.Restart(ctx))
	})
	s.assertNoRebuild()

	lagging, err := mongo.Secondary(ctx)
	testenv.Must(t, err)
	s.duringWrites("snapshot from a lagging secondary", func(writer *shop.Writer) {
		testenv.Must(t, mongo.PauseReplication(ctx, lagging))
		writer.AwaitWrites(50)
		command := s.Start("resnapshot")
		s.Until("a read waits on the lagging secondary", func() bool {
			var waiting struct{ Inprog []bson.Raw }
			testenv.Must(t, mongo.Command(ctx, lagging, bson.D{
				{Key: "currentOp", Value: 1}, {Key: "command.$db", Value: s.Name},
			}, &waiting))
			return len(waiting.Inprog) > 0
		})
		writer.AwaitWrites(50)
		testenv.Must(t, mongo.ResumeReplication(ctx, lagging))
		drill.Equal(t, "exit status of resnapshot", command.Wait().Code, 0)
	})
}

func TestTwoShardsWithChunkMovesAndShardKeyUpdates(t *testing.T) {
	t.Parallel()
	for version, partitions := range map[string]int{testenv.MongoDB6: 1, testenv.MongoDB8: 2} {
		t.Run(fmt.Sprintf("%s,partitions=%d", version, partitions), func(t *testing.T) {
			t.Parallel()
			// A chunk can return to a shard only once its orphans there are deleted.
			mongo := testenv.PrivateMongo(t, testenv.MongoOptions{
				Version: version, Shards: 2, Args: []string{"--setParameter", "orphanCleanupDelaySecs=1"},
			})
			s := newSite(t, fmt.Sprintf("partitions: %d\nsnapshot: {rate: 400}", partitions), false, harness.WithMongo(mongo))
			admin := func(name string, value any, more ...bson.E) {
				t.Helper()
				command := append(bson.D{{Key: name, Value: value}}, more...)
				testenv.Must(t, mongo.Client.Database("admin").RunCommand(t.Context(), command).Err())
			}
			// The writer changes both fields of the shard key, and so moves documents between the shards.
			items := s.Name + ".items"
			key := func(region, sku any) bson.D { return bson.D{{Key: "region", Value: region}, {Key: "sku", Value: sku}} }
			move := func(region, shard string) {
				command := bson.D{
					{Key: "moveChunk", Value: items}, {Key: "find", Value: key(region, "sku-4")}, {Key: "to", Value: shard},
				}
				// MongoDB gives a move up when a transaction is in its way.
				s.Eventually(func() error { return mongo.Client.Database("admin").RunCommand(t.Context(), command).Err() })
			}
			admin("balancerStop", 1)
			testenv.Must(t, s.DB.RunCommand(t.Context(), bson.D{
				{Key: "createIndexes", Value: "items"}, {Key: "indexes", Value: bson.A{bson.M{"key": key(1, 1), "name": "key"}}},
			}).Err())
			admin("shardCollection", items, bson.E{Key: "key", Value: key(1, 1)})
			for _, middle := range []bson.D{key("east", "sku-3"), key("west", ""), key("west", "sku-3")} {
				admin("split", items, bson.E{Key: "middle", Value: middle})
			}
			move("east", "shard0")
			move("west", "shard1")

			s.check("a sharded cluster", "oplog window cannot be read through mongos", "would start a snapshot")
			s.duringWrites("first snapshot", func(*shop.Writer) { s.serve(partitions) })
			s.check("starts no snapshot", "has the pre-images")
			s.duringWrites("shard-key updates", func(writer *shop.Writer) { writer.AwaitWrites(200) })
			s.duringWrites("chunk moves", func(*shop.Writer) {
				move("east", "shard1")
				move("west", "shard0")
			})
			s.assertNoRebuild()
			s.duringWrites("chunk moves during a snapshot", func(*shop.Writer) {
				command := s.Start("resnapshot")
				s.AwaitLines(s.services[0], "snapshot started", 2*len(shop.Mappings)+1)
				move("east", "shard0")
				move("west", "shard1")
				drill.Equal(t, "exit status of resnapshot", command.Wait().Code, 0)
			})
			s.duringWrites("verify", func(*shop.Writer) { s.MustRun("verify") })
		})
	}
}

func TestRedisClusterWithSlotMoves(t *testing.T) {
	t.Parallel()
	redis := testenv.PrivateRedis(t, testenv.RedisOptions{Cluster: true, Volatile: true})
	s := newSite(t, "", true, harness.WithRedis(redis))
	s.duringWrites("first snapshot", func(*shop.Writer) { s.serve(1) })
	s.duringWrites("slot moves", func(*shop.Writer) {
		for _, key := range s.Keys("%name%:items:")[:20] {
			testenv.Must(t, redis.MoveSlot(t.Context(), key))
		}
		_, err := s.Collection("items").UpdateMany(t.Context(), bson.M{}, bson.M{"$set": bson.M{"moved": true}})
		testenv.Must(t, err)
	})
	s.assertNoRebuild()
	s.resnapshotAndVerify()
	s.check(`Redis [\d.]+, a cluster`, "may write the ledger", "starts no snapshot")
	s.checkWithPlainRedisURL("set cluster: true")
}

func TestSentinelWithFailovers(t *testing.T) {
	t.Parallel()
	ctx, redis := t.Context(), testenv.PrivateRedis(t, testenv.RedisOptions{Sentinel: true})
	s := newSite(t, "", true, harness.WithRedis(redis))
	s.duringWrites("first snapshot", func(*shop.Writer) { s.serve(1) })
	s.duringWrites("failover", func(*shop.Writer) {
		testenv.Must(t, redis.Failover(ctx))
		s.AwaitFlow()
	})
	s.duringWrites("killed master", func(*shop.Writer) {
		s.Until("the old master follows the new one", func() bool {
			reply, err := redis.Command(ctx, redis.Nodes[2], "SENTINEL", "REPLICAS", testenv.SentinelMaster)
			return err == nil && linkIsUp.MatchString(fmt.Sprint(reply.Val()))
		})
		master, err := redis.Master(ctx)
		testenv.Must(t, err)
		master.Kill()
		s.AwaitFlow()
	})
	s.resnapshotAndVerify()
	s.check("the master "+testenv.SentinelMaster, "may write the ledger", "starts no snapshot")
	s.checkWithPlainRedisURL("set sentinel: MASTER_NAME")
}

var linkIsUp = regexp.MustCompile(`master-link-status[ :]ok`)
