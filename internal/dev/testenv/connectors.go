package testenv

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"strings"
)

// Connector is one that Kafka Connect runs.
type Connector struct{ class, artifact string }

// The two that read MongoDB.
var (
	Debezium = Connector{
		"io.debezium.connector.mongodb.MongoDbConnector", "io.debezium:debezium-connector-mongodb:3.6.1.Final",
	}
	MongoKafka = Connector{
		"com.mongodb.kafka.connect.MongoSourceConnector", "org.mongodb.kafka:mongo-kafka-connect:2.0.1:all",
	}
)

// Connect is a standalone worker of Kafka Connect, whose converter writes JSON without schemas.
type Connect struct {
	*group
	// Addr is that of its REST API.
	Addr string
}

// StartConnect starts one with the connector's classes. The caller closes it.
func (k *KafkaServer) StartConnect(ctx context.Context, c Connector) (_ *Connect, err error) {
	worker, err := installJars(ctx, "connect-"+kafkaVersion, javaLogger, "org.apache.kafka:connect-runtime:"+kafkaVersion,
		"org.apache.kafka:connect-json:"+kafkaVersion, "org.apache.kafka:connect-transforms:"+kafkaVersion)
	plugin, pluginErr := installJars(ctx, strings.ReplaceAll(c.artifact, ":", "-"), c.artifact)
	java, javaErr := installJava(ctx)
	g, groupErr := newGroup(false)
	if err := errors.Join(err, pluginErr, javaErr, groupErr); err != nil {
		return nil, err
	}
	node, err := g.addNode("connect")
	if err == nil {
		config := filepath.Join(node.dir, "worker.properties")
		node.command = []string{
			java, "-Xms256m", "-Xmx2g", "-cp", filepath.Join(worker, "*"), // the heap of Kafka's own start script
			"org.apache.kafka.connect.cli.ConnectStandalone", config,
		}
		node.ready = func(ctx context.Context) error {
			_, err := download(ctx, "http://"+node.Addr+"/connectors")
			return err
		}
		text := fmt.Sprintf(workerSettings, k.Addr, node.Addr, filepath.Dir(plugin), node.dir)
		err = cmp.Or(os.WriteFile(config, []byte(text), 0o644), g.Restart(ctx))
	}
	if err != nil {
		g.Close()
		return nil, err
	}
	return &Connect{g, node.Addr}, nil
}

const workerSettings = `bootstrap.servers=%s
listeners=http://%s
plugin.path=%s
offset.storage.file.filename=%s/offsets
key.converter=org.apache.kafka.connect.json.JsonConverter
value.converter=org.apache.kafka.connect.json.JsonConverter
key.converter.schemas.enable=false
value.converter.schemas.enable=false
`

// StringConverter writes a key or a value as it is.
const StringConverter = "org.apache.kafka.connect.storage.StringConverter"

// Add starts an instance of the worker's connector.
func (w *Connect) Add(ctx context.Context, c Connector, name string, settings map[string]string) error {
	settings = maps.Clone(settings)
	settings["connector.class"] = c.class
	return w.Put(ctx, "/connectors/"+name+"/config", settings)
}

// Put calls the REST API.
func (w *Connect) Put(ctx context.Context, path string, body map[string]string) error {
	text, _ := json.Marshal(body) // strings always encode
	request, err := http.NewRequestWithContext(ctx, http.MethodPut, "http://"+w.Addr+path, bytes.NewReader(text))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if answer, _ := io.ReadAll(response.Body); response.StatusCode >= http.StatusMultipleChoices {
		return fmt.Errorf("%s: %s", response.Status, answer)
	}
	return nil
}

// Pid is that of the worker's process.
func (w *Connect) Pid() int { return w.Nodes[0].process.cmd.Process.Pid }
