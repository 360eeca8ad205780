package bench

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

const driftless = "Driftless"

// plan is a config of Driftless. All that it does not name has its default.
type plan struct {
	collections   []string
	search, redis bool
	// location is the template of the id, and of the key after its prefix. The default is the _id.
	location   string
	shape      object // more keys of the mapping
	inRedis    object // more keys of its Redis target
	embedders  object
	partitions int
	// others are the collections of more mappings, each into an index of its own.
	others        []string
	shapeOfOthers object
	// images is implied by a pipeline.
	images bool
	// at replaces the servers' own addresses, and cluster is a client of the Redis Cluster that it names.
	at      *addresses
	cluster *redis.ClusterClient
	// listen is the address of its endpoints, if it has any.
	listen string
	// kafka is a broker. With it, an entry of events takes the place of the mapping.
	kafka string
}

func toSearch(s *source) plan { return plan{collections: []string{s.namespace()}, search: true} }
func toRedis(s *source) plan  { return plan{collections: []string{s.namespace()}, redis: true} }

// deployment is Driftless with a config, state and targets of its own.
type deployment struct {
	plan
	t            *trial
	name, config string
	index        *index
	keys         *keyspace
}

func (t *trial) deploy(p plan) (*deployment, error) {
	d := &deployment{plan: p, t: t, name: t.newName()}
	d.partitions, d.config = max(1, p.partitions), filepath.Join(t.dir, d.name+".yaml")
	if d.location == "" {
		d.location = "{{_id}}"
	}
	if p.search {
		d.index = t.nameIndex(d.name)
	}
	if p.redis {
		d.keys = t.keyspaceOf(p, d.name)
	}
	return d, d.writeConfig()
}

func (t *trial) keyspaceOf(p plan, name string) *keyspace {
	if p.cluster != nil {
		return t.wholeCluster(p.cluster, name)
	}
	return t.nameKeyspace(name)
}

func (d *deployment) writeConfig() error {
	t, p, at := d.t, d.plan, d.t.addresses()
	if p.at != nil {
		at = *p.at
	}
	sinks, mapping := object{}, object{"name": "products", "collection": p.collections}
	maps.Copy(mapping, p.shape)
	if p.search {
		sinks["elasticsearch"] = object{"url": at.search}
		mapping["elasticsearch"] = object{
			"index": d.name, "id": d.location, "settings": indexSettings, "mappings": indexMappings,
		}
	}
	if p.redis {
		sinks["redis"] = object{"url": at.redis, "cluster": p.cluster != nil}
		target := object{"key": d.keys.prefix + d.location}
		maps.Copy(target, p.inRedis)
		mapping["redis"] = target
	}
	mappings := []object{mapping}
	for i, collection := range p.others {
		mappings = append(mappings, object{"name": fmt.Sprint("other", i), "collection": collection, "elasticsearch": object{
			// A hundred refreshes a second would leave a small machine too little for the writes.
			"index": d.other(i).name, "mappings": indexMappings,
			"settings": object{"number_of_replicas": 0, "refresh_interval": "30s"},
		}})
		maps.Copy(mappings[i+1], p.shapeOfOthers)
	}
	var entries []object
	if p.kafka != "" {
		sinks["kafka"], mapping["kafka"] = object{"brokers": p.kafka}, object{"topic": p.collections[0]}
		entries, mappings = mappings, nil
	}
	text, err := json.MarshalIndent(object{
		"events": entries,
		"name":   d.name, "partitions": d.partitions, "sinks": sinks, "mappings": mappings, "embedders": p.embedders,
		"source": object{"uri": at.mongo, "enable_images": p.images || p.shape["pipeline"] != nil},
		"http":   object{"listen": p.listen},
		"state":  object{"database": t.stateDatabase().Name()},
	}, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(d.config, text, 0o600)
}

func (d *deployment) other(i int) *index { return &index{d.t.servers, fmt.Sprint(d.name, "-", i)} }

func (d *deployment) indexes() []*index {
	all := []*index{d.index}
	for i := range d.others {
		all = append(all, d.other(i))
	}
	return all
}

func (d *deployment) replica() replica {
	if d.search {
		return d.index
	}
	return d.keys
}

func (d *deployment) command(args ...string) (*process, error) {
	p, err := d.t.launch(d.t.options.Driftless, append(args, "--config", d.config)...)
	if err == nil && d.t.options.Profile != "" && d.t.label != "" {
		err = d.t.profile(p)
	}
	return p, err
}

// start runs the service, in one process for each partition.
func (d *deployment) start() (running processes, err error) {
	for partition := range d.partitions {
		p, err := d.command("run", "--partition", strconv.Itoa(partition))
		if err != nil {
			return nil, err
		}
		running = append(running, p)
	}
	return running, nil
}

// publish starts the service and waits for the first snapshot of each target.
func (d *deployment) publish() (processes, error) {
	running, err := d.start()
	if err != nil {
		return nil, err
	}
	targets := 1 + len(d.others)
	if d.search && d.redis {
		targets++
	}
	return running, d.t.await(running, 10*time.Millisecond, func() error {
		for _, p := range running {
			if strings.Count(p.log(), "snapshot published") >= targets {
				return nil
			}
		}
		return fmt.Errorf("%w: not every snapshot is published", errNotYet)
	})
}

// snapshot measures the first copy from the start of the process, and then stops the service.
func (d *deployment) snapshot(of *source) (sample, error) {
	watch := d.t.startWatch()
	running, err := d.publish()
	if err != nil {
		return nil, err
	}
	// What is published must be complete with no help from us.
	measured := watch.read(running, of.documents)
	if err := d.t.complete(d.replica(), of.tally); err != nil {
		return nil, running.explain(err)
	}
	if d.search {
		if err := d.index.checkSettings(d.t.ctx); err != nil {
			return nil, err
		}
	}
	return measured, running.stop(d.t.ctx)
}

// verify measures the command of that name, which must check every document and find no difference.
func (d *deployment) verify(of *source) (sample, error) {
	watch := d.t.startWatch()
	p, err := d.command("verify", "--json")
	if err != nil {
		return nil, err
	}
	running := processes{p}
	if err := running.succeed(d.t.ctx); err != nil {
		return nil, err
	}
	measured := watch.read(running, of.documents)
	if !strings.Contains(strings.Join(strings.Fields(p.log()), ""), fmt.Sprintf(`"checked":%d,`, of.documents)) {
		return nil, running.explain(fmt.Errorf("verify did not check %d documents", of.documents))
	}
	return measured, nil
}
