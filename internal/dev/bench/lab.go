package bench

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

// lab is what all rows share.
type lab struct {
	options  Options
	progress io.Writer
	began    time.Time
	dir      string
	// prefix starts the name of every database, index and key, since the servers may be somebody's own.
	prefix string
	names  int

	servers *testenv.Servers
	mongo   *mongo.Client
	redis   *redis.Client
	// serverPIDs holds, by their CPU metric, the servers that are processes of this machine.
	serverPIDs map[metric]int
	// setting names the hardware and the versions.
	setting string

	// These are made by the first row that needs them.
	catalogue    *source
	bulks        [][]byte
	seed         *index
	warmedForIDs bool
}

func openLab(ctx context.Context, o Options, progress io.Writer) (*lab, error) {
	if _, err := cpuOf(os.Getpid()); err != nil {
		return nil, fmt.Errorf("the benchmark needs the /proc of Linux: %w", err)
	}
	l := &lab{options: o, progress: progress, began: time.Now(), prefix: "bench" + strings.ToLower(rand.Text()[:6])}
	if err := l.open(ctx); err != nil {
		l.close()
		return nil, err
	}
	return l, nil
}

func (l *lab) open(ctx context.Context) (err error) {
	if l.dir, err = os.MkdirTemp("", "driftless-bench-"); err != nil {
		return err
	}
	if err := os.MkdirAll(l.options.Out, 0o755); err != nil {
		return err
	}
	binaries := l.dir
	if l.options.Profile != "" {
		binaries = l.options.Profile // a profile's symbols are in the binary
		if _, err := exec.LookPath("perf"); err != nil {
			return fmt.Errorf("profiles need perf: %w", err)
		}
		if err := os.MkdirAll(binaries, 0o755); err != nil {
			return err
		}
	}
	if l.options.Driftless == "" {
		l.logf("building Driftless")
		if l.options.Driftless, err = testenv.BuildDriftless(ctx, binaries); err != nil {
			return err
		}
	}
	subjects, err := l.subjectVersions(ctx)
	if err != nil {
		return err
	}
	l.logf("starting the servers")
	if l.servers, err = testenv.StartServers(ctx, testenv.ServersOptions{Plain: true}); err != nil {
		return err
	}
	// A retryable write costs the server a second one, and the load should leave the subjects some of the machine.
	if l.mongo, err = mongo.Connect(options.Client().ApplyURI(l.servers.MongoURI).SetRetryWrites(false)); err != nil {
		return err
	}
	redisOptions, err := redis.ParseURL(l.servers.RedisURL)
	if err != nil {
		return err
	}
	redisOptions.ReadTimeout = time.Minute
	l.redis = redis.NewClient(redisOptions)
	servers, err := l.meetServers(ctx)
	l.setting = fmt.Sprintf("%s; %s; %s; scale %g", hardware(), servers, subjects, l.options.Scale)
	return err
}

func (l *lab) close() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	if l.redis != nil {
		err := errors.Join(l.servers.DeleteIndexes(ctx, l.prefix), l.redis.Close(),
			l.mongo.Database(l.prefix).Drop(ctx), l.stateDatabase().Drop(ctx), l.mongo.Disconnect(ctx))
		if err != nil {
			l.logf("cleaning up: %v", err)
		}
	}
	if l.servers != nil {
		l.servers.Close()
	}
	_ = os.RemoveAll(l.dir)
}

func (l *lab) logf(format string, args ...any) {
	fmt.Fprintf(l.progress, "[%4.0f s] %s\n", time.Since(l.began).Seconds(), fmt.Sprintf(format, args...))
}

// newName returns a name that no other one contains.
func (l *lab) newName() string {
	l.names++
	return fmt.Sprintf("%s_%04d", l.prefix, l.names)
}

func (l *lab) addresses() addresses {
	return addresses{l.servers.MongoURI, l.servers.SearchURL, l.servers.RedisURL}
}

func (l *lab) stateDatabase() *mongo.Database { return l.mongo.Database(l.prefix + "_state") }

func (l *lab) subjectVersions(ctx context.Context) (string, error) {
	ours, err := exec.CommandContext(ctx, l.options.Driftless, "version").Output()
	if err != nil {
		return "", fmt.Errorf("ask Driftless for its version: %w", err)
	}
	versions := strings.Join(strings.Fields(string(ours)), " ")
	if l.options.Peer == "" {
		return versions, nil
	}
	theirs, err := exec.CommandContext(ctx, l.options.Peer, "-v").Output()
	if err != nil {
		return "", fmt.Errorf("MONSTACHE must name a Monstache binary: %w", err)
	}
	return versions + ", Monstache " + strings.TrimSpace(string(theirs)), nil
}

// mongoStatus is the part of serverStatus that is of use here.
type mongoStatus struct {
	Version       string
	PID           int
	OperationTime bson.Timestamp `bson:"operationTime"`
	Network       struct {
		BytesIn  int `bson:"bytesIn"`
		BytesOut int `bson:"bytesOut"`
	}
	Metrics struct {
		Commands struct{ Find, Aggregate struct{ Total int } }
	}
}

func (l *lab) mongoStatus(ctx context.Context) (status mongoStatus, err error) {
	err = l.mongo.Database("admin").RunCommand(ctx, bson.M{"serverStatus": 1}).Decode(&status)
	return status, err
}

// meetServers finds the servers' processes, and returns their versions.
func (l *lab) meetServers(ctx context.Context) (string, error) {
	var root struct {
		Version struct{ Number, Distribution string }
	}
	var nodes struct {
		Nodes map[string]struct{ Process struct{ ID int } }
	}
	status, err := l.mongoStatus(ctx)
	info := l.redis.InfoMap(ctx, "server")
	err = errors.Join(err, info.Err(), l.servers.CallSearch(ctx, http.MethodGet, "/", nil, &root),
		l.servers.CallSearch(ctx, http.MethodGet, "/_nodes/_local/process", nil, &nodes))
	if err != nil {
		return "", err
	}
	l.serverPIDs = map[metric]int{}
	note := func(m metric, pid int, program string) {
		// The id of a server in a container or on another machine means nothing here.
		if name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid)); strings.Contains(string(name), program) {
			l.serverPIDs[m] = pid
		}
	}
	note(mongoCPU, status.PID, "mongod")
	for _, node := range nodes.Nodes {
		note(searchCPU, node.Process.ID, "java")
	}
	redisPID, _ := strconv.Atoi(info.Item("Server", "process_id"))
	note(redisCPU, redisPID, "-server")

	search := "Elasticsearch"
	if root.Version.Distribution == "opensearch" {
		search = "OpenSearch"
	}
	versions := fmt.Sprintf("MongoDB %s, %s %s, Redis %s",
		status.Version, search, root.Version.Number, info.Item("Server", "redis_version"))
	if os.Getenv(testenv.MongoVariable)+os.Getenv(testenv.SearchVariable)+os.Getenv(testenv.RedisVariable) != "" {
		return versions + " (named by the environment)", nil
	}
	return versions + " (on the same machine)", nil
}

func hardware() string {
	model := runtime.GOARCH
	info, _ := os.ReadFile("/proc/cpuinfo")
	if match := regexp.MustCompile(`model name\s*: (.*)`).FindSubmatch(info); match != nil {
		model = string(match[1])
	}
	gigabytes := megabytesIn("/proc/meminfo", "MemTotal") / 1000
	return fmt.Sprintf("%d cores of %s, %.0f GB, Linux", runtime.NumCPU(), model, gigabytes)
}
