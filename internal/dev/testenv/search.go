package testenv

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"os/user"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

// SearchOptions describes a private OpenSearch or Elasticsearch.
type SearchOptions struct {
	Version  string
	Nodes    int      // default 1; each holds data and can be the cluster manager
	Zones    []string // the attribute "zone" of the nodes, in turn
	HeapMB   int      // of each node; default 512
	Plain    bool     // keep the makers' JVM tuning, and data on disk; the default starts sooner and peaks lower
	Settings []string // more lines of the configuration, such as "http.max_content_length: 1mb"
	// TLS turns security on: HTTPS with a client certificate, users, roles and API keys. It needs Elasticsearch.
	TLS *CA
}

// SearchServer is a private search server or cluster. Its Nodes can be stopped, killed, paused and restarted singly.
type SearchServer struct {
	*group
	URL string // with security on, it holds the login of a superuser
	// URLs has the address of each of Nodes. URL is the first.
	URLs []string
	// BackupDir may be the location of snapshot repositories of type fs, or their parent.
	BackupDir string

	client *http.Client
}

// PrivateSearch starts a search server that lasts as long as the test. It costs ten seconds of CPU or more for
// each node, so prefer a proxy to the shared one.
func PrivateSearch(tb testing.TB, options SearchOptions) *SearchServer {
	tb.Helper()
	needServer(tb)
	server, err := startSearch(tb.Context(), options)
	Must(tb, err)
	tb.Cleanup(server.Close)
	return server
}

// startSearch starts a search server and waits until it takes writes.
func startSearch(ctx context.Context, options SearchOptions) (*SearchServer, error) {
	release, err := chooseRelease(options.Version, "DRIFTLESS_TEST_SEARCH_VERSION",
		OpenSearch3, OpenSearch2, Elasticsearch9, Elasticsearch8)
	if err != nil {
		return nil, err
	}
	install := installOpenSearch
	if release.product == "elasticsearch" {
		install = installElasticsearch
	} else if options.TLS != nil {
		return nil, errors.New("conda-forge's OpenSearch has no security plugin: ask for a version of Elasticsearch")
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
	if err == nil && len(s.Nodes) > 1 {
		err = s.AwaitHealth(ctx, "green")
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *SearchServer) plan(d searchDistribution, options SearchOptions) error {
	s.BackupDir = filepath.Join(s.dir, "backups")
	s.client = &http.Client{
		Transport: &http.Transport{TLSClientConfig: options.TLS.ClientConfig(), DisableKeepAlives: true},
	}
	var transports []string
	for range max(options.Nodes, 1) {
		_, nodeErr := s.addNode(d.product)
		port, portErr := s.reservePort()
		if err := errors.Join(nodeErr, portErr); err != nil {
			return err
		}
		transports = append(transports, loopback(port))
	}
	discovery := []string{"discovery.type: single-node"}
	if len(s.Nodes) > 1 {
		discovery = []string{
			"discovery.seed_hosts: " + strings.Join(transports, ","),
			d.firstManagers + ": " + strings.Join(addrs(s.Nodes), ","),
		}
	}
	for i, node := range s.Nodes {
		own := []string{"transport.port: " + strings.TrimPrefix(transports[i], "127.0.0.1:")}
		if len(options.Zones) > 0 {
			own = append(own, "node.attr.zone: "+options.Zones[i%len(options.Zones)])
		}
		if err := s.planNode(node, d, options, append(own, discovery...)); err != nil {
			return err
		}
	}
	s.URL = s.URLs[0]
	return errors.Join(os.Mkdir(s.BackupDir, 0o755), s.giveToNobody())
}

func (s *SearchServer) planNode(node *Node, d searchDistribution, options SearchOptions, own []string) error {
	url := "http://" + node.Addr
	settings := slices.Concat(own, []string{
		fmt.Sprintf("node.name: %q", node.Addr),
		"network.host: 127.0.0.1",
		fmt.Sprint("http.port: ", node.port),
		fmt.Sprintf("path.data: %q", filepath.Join(node.dir, "data")),
		fmt.Sprintf("path.logs: %q", filepath.Join(node.dir, "logs")),
		fmt.Sprintf("path.repo: %q", s.BackupDir),
		"cluster.routing.allocation.disk.threshold_enabled: false", // or a fairly full disk blocks writes
		"cluster.max_shards_per_node: 20000",
	}, options.Settings)
	if options.TLS != nil {
		url = "https://" + searchSuperuser + "@" + node.Addr
		settings = append(settings, securitySettings...)
	} else if d.product == "elasticsearch" {
		settings = append(settings, "xpack.security.enabled: false")
	}
	config, tmp := filepath.Join(node.dir, "config"), filepath.Join(node.dir, "tmp")
	if err := errors.Join(d.writeConfig(config, settings, options.Plain), os.Mkdir(tmp, 0o755)); err != nil {
		return err
	}
	if options.TLS != nil {
		if err := writeSecurityFiles(config, options.TLS); err != nil {
			return err
		}
	}
	jvm := fmt.Sprintf("-Xms%[1]dm -Xmx%[1]dm", cmp.Or(options.HeapMB, 512))
	if !options.Plain { // the optimising compiler would take a core from the tests for minutes
		jvm += " -XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=240m -XX:-AlwaysPreTouch -XX:-UsePerfData" +
			" -XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote"
	}
	node.command = []string{filepath.Join(d.home, "bin", d.product)}
	node.env = []string{
		d.prefix + "_JAVA_HOME=" + d.java, d.prefix + "_JAVA_OPTS=" + jvm,
		d.prefix + "_PATH_CONF=" + config, d.prefix + "_TMPDIR=" + tmp,
	}
	s.URLs = append(s.URLs, url)
	node.ready = func(ctx context.Context) error {
		if len(s.Nodes) > 1 { // it has joined; shards may be missing until another node is back
			return callSearch(ctx, s.client, http.MethodGet, url+"/_cluster/health?timeout=1s", nil, nil)
		}
		return searchReady(options.TLS)(ctx, url)
	}
	node.patience = 3 * patience // a JVM needs far more CPU to start than the other servers, and gets no larger share
	return nil
}

// giveToNobody lets the nodes run under root, which both servers refuse.
func (s *SearchServer) giveToNobody() error {
	if os.Geteuid() != 0 {
		return nil
	}
	account, err := nobody()
	if err != nil {
		return err
	}
	give := func(path string) error { return os.Chown(path, int(account.Uid), int(account.Gid)) }
	err = errors.Join(openToAll(s.dir), give(s.BackupDir))
	for _, node := range s.Nodes {
		node.user, err = account, errors.Join(err, walk(node.dir, give))
	}
	return err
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

func (d searchDistribution) writeConfig(dir string, settings []string, plain bool) error {
	shipped := os.DirFS(filepath.Join(d.home, "config"))
	jvm, err := fs.ReadFile(shipped, "jvm.options")
	if err != nil {
		return err
	}
	// The sandbox of OpenSearch 3 walks the stack at every file access, which takes a fifth of the server's time in
	// tests. The server still needs its classes.
	if classes, _ := filepath.Glob(filepath.Join(d.home, "agent", "*-bootstrap-*.jar")); !plain && len(classes) == 1 {
		jvm = bytes.Replace(jvm, []byte("-javaagent:agent/opensearch-agent.jar"), []byte("-Xbootclasspath/a:"+classes[0]), 1)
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

// searchReady returns the test for a server with that authority's certificates, or for a plain one if it is nil.
func searchReady(ca *CA) func(ctx context.Context, url string) error {
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: ca.ClientConfig(), DisableKeepAlives: true}}
	return func(ctx context.Context, url string) error {
		return callSearch(ctx, client, http.MethodGet, url+"/_cluster/health?wait_for_status=yellow&timeout=1s", nil, nil)
	}
}
