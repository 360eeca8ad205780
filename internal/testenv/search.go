package testenv

import (
	"archive/zip"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

// SearchOptions describes a private one-node OpenSearch or Elasticsearch, without TLS or passwords.
type SearchOptions struct {
	Version  string
	HeapMB   int      // default 512
	Plain    bool     // keep the makers' JVM tuning, and data on disk; the default starts sooner and peaks lower
	Settings []string // more lines of the configuration, such as "http.max_content_length: 1mb"
}

// SearchServer is a private search server.
type SearchServer struct {
	*group
	URL string
}

// PrivateSearch starts a search server that lasts as long as the test. It costs ten seconds of CPU or more, so
// prefer a proxy to the shared one.
func PrivateSearch(tb testing.TB, options SearchOptions) *SearchServer {
	tb.Helper()
	server, err := StartSearch(tb.Context(), options)
	Must(tb, err)
	tb.Cleanup(server.Close)
	return server
}

// StartSearch starts a search server and waits until it takes writes.
func StartSearch(ctx context.Context, options SearchOptions) (*SearchServer, error) {
	release, err := chooseRelease(options.Version, "DRIFTLESS_TEST_SEARCH_VERSION",
		OpenSearch3, OpenSearch2, Elasticsearch9, Elasticsearch8)
	if err != nil {
		return nil, err
	}
	install := installOpenSearch
	if release.product == "elasticsearch" {
		install = installElasticsearch
	}
	distribution, err := install(ctx, release.number)
	if err != nil {
		return nil, err
	}
	g, err := newGroup(options.Plain)
	if err != nil {
		return nil, err
	}
	s := &SearchServer{group: g}
	if err = s.plan(distribution, options); err == nil {
		err = s.Restart(ctx)
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// searchDistribution is an installed search server.
type searchDistribution struct {
	product    string // also the name of its script and of its configuration file
	prefix     string // of its environment variables
	home, java string
	settings   []string
}

const openSearchHome = "libexec/opensearch"

func installOpenSearch(ctx context.Context, version string) (searchDistribution, error) {
	prefix, err := installConda(ctx, "opensearch", version)
	jdk := prefix
	if err == nil && hasVersionPrefix(version, "2") { // its package brings a JDK on which it cannot start
		jdk, err = installJDK(ctx)
	}
	return searchDistribution{
		product: "opensearch", prefix: "OPENSEARCH",
		home: filepath.Join(prefix, openSearchHome), java: filepath.Join(jdk, "lib", "jvm"),
	}, err
}

func installJDK(ctx context.Context) (string, error) { return installConda(ctx, "openjdk", "21") }

// installElasticsearch gets the minimal server that Elastic publishes for testing plugins.
func installElasticsearch(ctx context.Context, version string) (searchDistribution, error) {
	jdk, err := installJDK(ctx)
	if err != nil {
		return searchDistribution{}, err
	}
	name := "elasticsearch-" + version
	dir, err := installOnce(ctx, name, func(dir string) error {
		if _, err := exec.LookPath("mvn"); err != nil {
			return errors.New("install Maven: Elasticsearch is fetched with mvn")
		}
		fmt.Fprintf(os.Stderr, "Installing Elasticsearch %s from Maven Central into %s\n", version, dir)
		err := runInstaller(ctx, filepath.Dir(dir), "mvn", "--batch-mode", "--quiet", "dependency:copy",
			"-Dartifact=org.elasticsearch.distribution.integ-test-zip:elasticsearch:"+version+":zip",
			"-DoutputDirectory="+dir)
		if err != nil {
			return err
		}
		archive, err := zip.OpenReader(filepath.Join(dir, name+".zip"))
		if err != nil {
			return err
		}
		defer archive.Close()
		return errors.Join(os.CopyFS(dir, archive), os.Remove(filepath.Join(dir, name+".zip")))
	})
	return searchDistribution{
		product: "elasticsearch", prefix: "ES", home: filepath.Join(dir, name), java: filepath.Join(jdk, "lib", "jvm"),
		settings: []string{"xpack.security.enabled: false"},
	}, err
}

func (s *SearchServer) plan(d searchDistribution, options SearchOptions) error {
	node, err := s.addNode(d.product)
	if err != nil {
		return err
	}
	transportPort, err := s.reservePort()
	if err != nil {
		return err
	}
	s.URL = "http://" + node.Addr
	settings := slices.Concat([]string{
		"discovery.type: single-node",
		"network.host: 127.0.0.1",
		fmt.Sprint("http.port: ", node.port),
		fmt.Sprint("transport.port: ", transportPort),
		fmt.Sprintf("path.data: %q", filepath.Join(node.dir, "data")),
		fmt.Sprintf("path.logs: %q", filepath.Join(node.dir, "logs")),
		"cluster.routing.allocation.disk.threshold_enabled: false", // or a fairly full disk blocks writes
		"cluster.max_shards_per_node: 20000",
	}, d.settings, options.Settings)
	config, tmp := filepath.Join(node.dir, "config"), filepath.Join(node.dir, "tmp")
	if err := errors.Join(d.writeConfig(config, settings), os.Mkdir(tmp, 0o755)); err != nil {
		return err
	}
	jvm := fmt.Sprintf("-Xms%[1]dm -Xmx%[1]dm", cmp.Or(options.HeapMB, 512))
	if !options.Plain { // the optimising compiler would take a core from the tests for minutes
		jvm += " -XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=240m -XX:-AlwaysPreTouch -XX:-UsePerfData"
	}
	node.command = []string{filepath.Join(d.home, "bin", d.product)}
	node.env = []string{
		d.prefix + "_JAVA_HOME=" + d.java, d.prefix + "_JAVA_OPTS=" + jvm,
		d.prefix + "_PATH_CONF=" + config, d.prefix + "_TMPDIR=" + tmp,
	}
	node.ready = func(ctx context.Context) error { return searchReady(ctx, s.URL) }
	if os.Geteuid() != 0 {
		return nil
	}
	if node.user, err = nobody(); err != nil { // both servers refuse to run as root
		return err
	}
	return errors.Join(openToAll(s.dir), walk(node.dir, func(path string) error {
		return os.Chown(path, int(node.user.Uid), int(node.user.Gid))
	}))
}

// filesInHome matches the JVM options that write into the installation, which many servers share.
var filesInHome = regexp.MustCompile(`(?m)^.*(gc\.log|HeapDump|ErrorFile).*$`)

const consoleLogging = `status = error
appender.console.type = Console
appender.console.name = console
appender.console.layout.type = PatternLayout
appender.console.layout.pattern = [%d{ISO8601}][%-5p][%c{1.}] %m%n
rootLogger.level = info
rootLogger.appenderRef.console.ref = console
`

func (d searchDistribution) writeConfig(dir string, settings []string) error {
	shipped := os.DirFS(filepath.Join(d.home, "config"))
	jvm, err := fs.ReadFile(shipped, "jvm.options")
	if err != nil {
		return err
	}
	return errors.Join(
		os.CopyFS(dir, shipped),
		os.WriteFile(filepath.Join(dir, "jvm.options"), filesInHome.ReplaceAll(jvm, nil), 0o644),
		os.WriteFile(filepath.Join(dir, "log4j2.properties"), []byte(consoleLogging), 0o644),
		os.WriteFile(filepath.Join(dir, d.product+".yml"), []byte(strings.Join(settings, "\n")), 0o644),
	)
}

func nobody() (*syscall.Credential, error) {
	account, err := user.Lookup("nobody")
	if err != nil {
		return nil, err
	}
	uid, uidErr := strconv.Atoi(account.Uid)
	gid, gidErr := strconv.Atoi(account.Gid)
	return &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}, errors.Join(uidErr, gidErr)
}

func searchReady(ctx context.Context, url string) error {
	health := url + "/_cluster/health?wait_for_status=yellow&timeout=1s"
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, health, nil)
	if err != nil {
		return err
	}
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return errors.New("cluster health: " + response.Status)
	}
	return nil
}
