package testenv

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"golang.org/x/sync/errgroup"
)

func equal[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func eventually(t *testing.T, try func(context.Context) error) {
	t.Helper()
	Must(t, poll(t.Context(), time.Minute, try))
}

func call(t *testing.T, method, url, body string) (int, string) {
	t.Helper()
	request, err := http.NewRequest(method, url, strings.NewReader(body))
	Must(t, err)
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(response.Body)
	Must(t, err)
	return response.StatusCode, string(reply)
}

func status(t *testing.T, method, url, body string) int {
	t.Helper()
	code, _ := call(t, method, url, body)
	return code
}

func connect(t *testing.T, uri string) *mongo.Client {
	t.Helper()
	client, err := mongo.Connect(options.Client().ApplyURI(uri))
	Must(t, err)
	t.Cleanup(func() { disconnect(client) })
	return client
}

func items(client *mongo.Client) *mongo.Collection {
	return client.Database("shop").Collection("items")
}

func insert(t *testing.T, client *mongo.Client, id int) {
	t.Helper()
	_, err := items(client).InsertOne(t.Context(), bson.M{"_id": id})
	Must(t, err)
}

func count(t *testing.T, client *mongo.Client) int64 {
	t.Helper()
	n, err := items(client).CountDocuments(t.Context(), bson.M{})
	Must(t, err)
	return n
}

func checkRollLosesHistory(t *testing.T, m *MongoServer) {
	t.Helper()
	stream, err := items(m.Client).Watch(t.Context(), bson.A{})
	Must(t, err)
	token := stream.ResumeToken()
	Must(t, stream.Close(t.Context()))
	Must(t, m.RollOplog(t.Context()))
	stream, err = items(m.Client).Watch(t.Context(), bson.A{}, options.ChangeStream().SetStartAfter(token))
	if err == nil {
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
		defer cancel()
		stream.Next(ctx)
		err = stream.Err()
	}
	if refusal, ok := errors.AsType[mongo.ServerError](err); !ok || !refusal.HasErrorCode(286) {
		t.Fatalf("resuming after the roll gave %v, want ChangeStreamHistoryLost", err)
	}
}

func TestRolledOplogLosesHistory(t *testing.T) {
	t.Parallel()
	m := PrivateMongo(t, MongoOptions{TinyOplog: true})
	insert(t, m.Client, 1)
	checkRollLosesHistory(t, m)
	equal(t, count(t, connect(t, ProxyTCP(t, m.URI).URL)), 1)
}

func TestRedisWithTLSAndPasswordKeepsKeysOverAKill(t *testing.T) {
	t.Parallel()
	ca := NewCA(t)
	r := PrivateRedis(t, RedisOptions{TLS: ca, RequireClientCert: true, Password: "p@ss word"})
	Must(t, r.Client.Set(t.Context(), "k", "v", 0).Err())
	r.Kill()
	Must(t, r.Restart(t.Context()))
	equal(t, r.Client.Get(t.Context(), "k").Val(), "v")

	anonymous, err := redis.ParseURL(r.URL)
	Must(t, err)
	anonymous.TLSConfig.RootCAs, anonymous.MaxRetries = ca.pool, -1
	client := redis.NewClient(anonymous)
	defer client.Close()
	if client.Ping(t.Context()).Err() == nil {
		t.Fatal("a client without a certificate got in")
	}
}

func TestServerDiesWithItsKilledOwner(t *testing.T) {
	t.Parallel()
	needServer(t)
	const role = "DRIFTLESS_TEST_OWNER"
	if os.Getenv(role) != "" {
		r := PrivateRedis(t, RedisOptions{})
		fmt.Println(r.Nodes[0].Addr, r.dir)
		<-r.Nodes[0].process.Done()
		return
	}
	if runtime.GOOS != "linux" {
		t.Skip("only Linux signals orphans")
	}
	owner := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	owner.Env = append(os.Environ(), role+"=1")
	output, err := owner.StdoutPipe()
	Must(t, err)
	process, err := StartProcess(owner)
	Must(t, err)
	defer process.Kill()
	line, err := bufio.NewReader(output).ReadString('\n')
	Must(t, err)
	addr, dir, _ := strings.Cut(strings.TrimSpace(line), " ")
	Must(t, accepting(t.Context(), addr))

	Must(t, owner.Process.Signal(syscall.SIGKILL))
	equal(t, process.ExitCode(), 137)
	eventually(t, func(ctx context.Context) error {
		if accepting(ctx, addr) == nil {
			return errors.New("the server lives on")
		}
		return nil
	})
	past := time.Now().Add(-time.Hour)
	_ = os.Chtimes(filepath.Join(dir, groupLock), past, past) // another test's start may remove it at once
	eventually(t, func(context.Context) error {
		if removeAbandoned(filepath.Dir(dir)); exists(dir) {
			return errors.New("its data is still there")
		}
		return nil
	})
}

func TestInterruptedInstallIsDoneAgainOnce(t *testing.T) {
	t.Setenv("DRIFTLESS_TEST_CACHE", t.TempDir())
	_, err := installOnce(t.Context(), "x", func(dir string) error {
		return errors.Join(os.MkdirAll(filepath.Join(dir, "half"), 0o755), context.Canceled)
	})
	equal(t, errors.Is(err, context.Canceled), true)
	var installs atomic.Int32
	var callers errgroup.Group
	for range 4 {
		callers.Go(func() error {
			_, err := installOnce(t.Context(), "x", func(dir string) error {
				installs.Add(1)
				return os.Mkdir(dir, 0o755) // fails if the remains are still there
			})
			return err
		})
	}
	Must(t, callers.Wait())
	equal(t, installs.Load(), 1)
}

func TestWithoutToolsTheErrorSaysWhatToInstall(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	t.Setenv("DRIFTLESS_TEST_CACHE", t.TempDir())
	t.Setenv(RedisVariable, "")
	_, err := StartServers(t.Context(), ServersOptions{})
	equal(t, errors.Is(err, errNoServers), true)
	_, err = StartMongo(t.Context(), MongoOptions{})
	equal(t, errors.Is(err, errNoConda), true)
}

func TestVersionsMayBeShortened(t *testing.T) {
	for asked, want := range map[string]string{
		"": Redis8, "7": Redis7, "redis-7.4": Redis7, "valkey": Valkey, "7.2.8": "redis-7.2.8",
		"memcached": "-", "redis-../x": "-",
	} {
		r, err := chooseRelease(asked, "DRIFTLESS_TEST_UNSET", Redis8, Redis7, Valkey)
		equal(t, r.product+"-"+r.number, want)
		equal(t, err != nil, want == "-")
	}
}
