package testenv

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	kafkaVersion = "4.4.0"
	javaLogger   = "org.slf4j:slf4j-simple:1.7.36"
)

// KafkaServer is a private Apache Kafka of one node, with the default settings but for those that one node needs.
type KafkaServer struct {
	*group
	Addr string
	// Proxied is another listener, which is reached through ProxyAddr and tells its clients so.
	Proxied, ProxyAddr string
	// Secured is one that takes only SASL with PLAIN. Its user "sync", with the password "secret", has no right.
	Secured string
}

// PrivateKafka starts one for a test. settings are more lines of its configuration.
func PrivateKafka(tb testing.TB, settings ...string) *KafkaServer {
	tb.Helper()
	needServer(tb)
	server, err := StartKafka(tb.Context(), settings...)
	Must(tb, err)
	tb.Cleanup(server.Close)
	return server
}

// StartKafka is PrivateKafka for a caller that closes it.
func StartKafka(ctx context.Context, settings ...string) (_ *KafkaServer, err error) {
	jars, err := installJars(ctx, "kafka-"+kafkaVersion, "org.apache.kafka:kafka_2.13:"+kafkaVersion, javaLogger)
	java, javaErr := installJava(ctx)
	g, groupErr := newGroup(false)
	if err := errors.Join(err, javaErr, groupErr); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			g.Close()
		}
	}()
	node, err := g.addNode("kafka")
	var addresses [4]string
	for i := 0; i < len(addresses) && err == nil; i++ {
		var port int
		port, err = g.reservePort()
		addresses[i] = loopback(port)
	}
	if err != nil {
		return nil, err
	}
	k := &KafkaServer{group: g, Addr: node.Addr, Proxied: addresses[0], ProxyAddr: addresses[1], Secured: addresses[2]}
	config := filepath.Join(node.dir, "server.properties")
	text := fmt.Sprintf(kafkaSettings, k.Addr, k.Proxied, k.ProxyAddr, k.Secured, addresses[3], node.dir)
	if err := os.WriteFile(config, []byte(text+strings.Join(settings, "\n")), 0o644); err != nil {
		return nil, err
	}
	jvm := []string{"-Xmx768m", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", filepath.Join(jars, "*")}
	format := []string{"-XX:TieredStopAtLevel=1", "kafka.tools.StorageTool", "format", "-t", "ZHJpZnRsZXNzLWthZmthIQ"}
	if err := runInstaller(ctx, node.dir, java, slices.Concat(jvm, format, []string{"-c", config})...); err != nil {
		return nil, err
	}
	node.command = slices.Concat([]string{java}, jvm, []string{"kafka.Kafka", config})
	node.ready = func(ctx context.Context) error {
		client, err := kgo.NewClient(kgo.SeedBrokers(k.Addr))
		if err != nil {
			return err
		}
		defer client.Close()
		return client.Ping(ctx)
	}
	return k, k.Restart(ctx)
}

const kafkaSettings = `process.roles=broker,controller
node.id=1
listeners=PLAINTEXT://%[1]s,PROXIED://%[2]s,SECURED://%[4]s,CONTROLLER://%[5]s
advertised.listeners=PLAINTEXT://%[1]s,PROXIED://%[3]s,SECURED://%[4]s
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,PROXIED:PLAINTEXT,SECURED:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT
controller.listener.names=CONTROLLER
controller.quorum.voters=1@%[5]s
log.dirs=%[6]s/data
offsets.topic.replication.factor=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
sasl.enabled.mechanisms=PLAIN
listener.name.secured.plain.sasl.jaas.config=\
  org.apache.kafka.common.security.plain.PlainLoginModule required user_sync="secret";
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
super.users=User:ANONYMOUS
`

// Proxy starts the one that listens on ProxyAddr.
func (k *KafkaServer) Proxy(tb testing.TB) *TCPProxy {
	p := newTCPProxy(tb, k.Proxied)
	p.Addr, p.routes[0].addr = k.ProxyAddr, k.ProxyAddr
	Must(tb, p.Heal())
	return p
}

func installJava(ctx context.Context) (string, error) {
	jdk, err := installJDK(ctx)
	return filepath.Join(jdk, "lib", "jvm", "bin", "java"), err
}

// installJars returns a folder with Maven artifacts, each given as group:name:version[:classifier], and what they need.
func installJars(ctx context.Context, name string, artifacts ...string) (string, error) {
	dir, err := installOnce(ctx, name, func(dir string) error {
		fmt.Fprintf(os.Stderr, "Installing %s from Maven Central into %s\n", name, dir)
		pom := "<project><modelVersion>4.0.0</modelVersion><groupId>a</groupId><artifactId>a</artifactId>" +
			"<version>1</version><dependencies>"
		for _, artifact := range artifacts {
			pom += "<dependency>"
			for i, part := range strings.Split(artifact, ":") {
				pom += fmt.Sprintf("<%s>%s</%[1]s>", []string{"groupId", "artifactId", "version", "classifier"}[i], part)
			}
			pom += "</dependency>"
		}
		pom += "</dependencies></project>"
		err := errors.Join(os.MkdirAll(dir, 0o755), os.WriteFile(filepath.Join(dir, "pom.xml"), []byte(pom), 0o644))
		if err != nil {
			return err
		}
		return runInstaller(ctx, dir, "mvn", "--batch-mode", "--quiet", "dependency:copy-dependencies",
			"-DincludeScope=runtime", "-DoutputDirectory=plugin/jars")
	})
	return filepath.Join(dir, "plugin", "jars"), err
}

// FakeKafka starts a broker in this process, which creates topics with three partitions, and returns its address.
func FakeKafka(tb testing.TB, options ...kfake.Opt) string {
	tb.Helper()
	cluster, err := kfake.NewCluster(append(options, kfake.NumBrokers(1), kfake.DefaultNumPartitions(3),
		kfake.AllowAutoTopicCreation(), kfake.BrokerConfigs(map[string]string{"auto.create.topics.enable": "true"}))...)
	Must(tb, err)
	tb.Cleanup(cluster.Close)
	return cluster.ListenAddrs()[0]
}

// ReadTopic returns the committed records of a topic, in order within each partition. One that is missing has none.
func ReadTopic(ctx context.Context, broker, topic string) (records []*kgo.Record, _ error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	client, err := kgo.NewClient(kgo.SeedBrokers(broker), kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.KeepControlRecords(), kgo.FetchMaxWait(100*time.Millisecond))
	if err != nil {
		return nil, err
	}
	defer client.Close()
	ends, err := kadm.NewClient(client).ListCommittedOffsets(ctx, topic)
	if err = cmp.Or(err, ends.Error()); errors.Is(err, kerr.UnknownTopicOrPartition) {
		return nil, nil
	}
	unread := maps.Clone(ends[topic])
	maps.DeleteFunc(unread, func(_ int32, end kadm.ListedOffset) bool { return end.Offset == 0 })
	client.AddConsumeTopics(topic)
	for len(unread) > 0 && err == nil {
		fetches := client.PollFetches(ctx)
		err = fetches.Err()
		for r := range fetches.RecordsAll() {
			if !r.Attrs.IsControl() {
				records = append(records, r)
			}
			if r.Offset+1 >= unread[r.Partition].Offset {
				delete(unread, r.Partition)
			}
		}
	}
	return records, err
}
