package connect

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/elastic/go-elasticsearch/v8/esapi"

	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

// analyze has the server echo text, and returns its answer.
func analyze(t *testing.T, transport esapi.Transport, text string) (string, error) {
	t.Helper()
	body := strings.NewReader(fmt.Sprintf(`{"analyzer": "keyword", "text": %q}`, text))
	reply, err := esapi.IndicesAnalyzeRequest{Body: body, FilterPath: []string{"tokens"}}.Do(t.Context(), transport)
	if err != nil {
		return "", err
	}
	defer func() { _ = reply.Body.Close() }()
	answer, err := io.ReadAll(reply.Body)
	if reply.IsError() {
		return "", fmt.Errorf("%s: %s", reply.Status(), answer)
	}
	return string(answer), err
}

// serve starts a server that only looks at requests.
func serve(t *testing.T, handle http.HandlerFunc) string {
	t.Helper()
	server := httptest.NewServer(handle)
	t.Cleanup(server.Close)
	return server.URL
}

// OpenSearch without its security plugin has no TLS, so a proxy in front of it ends the TLS.
func TestSearchWithPrivateCAAndClientCertificate(t *testing.T) {
	t.Parallel()
	ca := testenv.NewCA(t)
	settings := fmt.Sprintf("url: %q", testenv.ProxySearchTLS(t, testenv.Search(t), ca.ServerConfig(true)).URL)
	if answer, err := analyze(t, servers{search: settings + mutualTLS(ca)}.open(t).Search, "hello"); err != nil ||
		!strings.Contains(answer, "hello") {
		t.Errorf("got %q, %v", answer, err)
	}
	for _, wrong := range wrongTLS(ca) {
		if _, err := analyze(t, servers{search: settings + wrong}.open(t).Search, "hello"); err == nil {
			t.Errorf("connected with %s", wrong)
		}
	}
}

func TestSearchIgnoresTheCompatibilityVariable(t *testing.T) {
	t.Setenv("ELASTIC_CLIENT_APIVERSIONING", "true")
	_, err := analyze(t, servers{search: fmt.Sprintf("url: %q", testenv.Search(t))}.open(t).Search, "hello")
	testenv.Must(t, err)
}

func TestSearchSkipsADeadAddressAfterOneFailure(t *testing.T) {
	t.Parallel()
	search := servers{search: fmt.Sprintf("url: [%q, %q]", testenv.FreeAddr(t), testenv.Search(t))}.open(t).Search
	for i := range 5 {
		if _, err := analyze(t, search, "hello"); (err != nil) != (i == 0) {
			t.Errorf("request %d: %v", i, err)
		}
	}
}

func TestSearchSendsOnceWithPrefixAndCredentials(t *testing.T) {
	t.Parallel()
	for settings, want := range map[string]string{
		`url: "http://%s/a/b/"`:                           "",
		`url: "http://u:p%%40@%s/a/b"`:                    "Basic dTpwQA==",
		`url: "http://%s/a/b", username: u, password: p@`: "Basic dTpwQA==",
		`url: "http://%s/a/b", api_key: a2V5`:             "APIKey a2V5",
	} {
		var requests atomic.Int32
		address := serve(t, func(w http.ResponseWriter, r *http.Request) {
			requests.Add(1)
			if r.URL.Path != "/a/b/_analyze" || r.Header.Get("Authorization") != want ||
				r.Header.Get("Content-Encoding") != "" || r.Header.Get("Accept-Encoding") != "identity" {
				t.Errorf("%s sends %s %v", settings, r.URL, r.Header)
			}
			w.WriteHeader(http.StatusServiceUnavailable)
		})
		search := servers{search: fmt.Sprintf(settings, strings.TrimPrefix(address, "http://"))}.open(t).Search
		if _, err := analyze(t, search, strings.Repeat("x", 2*smallestCompressed)); err == nil || requests.Load() != 1 {
			t.Errorf("got %v after %d requests", err, requests.Load())
		}
	}
}

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }
func (f roundTripFunc) Perform(r *http.Request) (*http.Response, error)   { return f(r) }

func TestSearchCompressesForRemoteHosts(t *testing.T) {
	t.Parallel()
	server, err := url.Parse(testenv.Search(t))
	testenv.Must(t, err)
	text := strings.Repeat("x", 4*smallestCompressed)
	// The compressor sees a remote name, and the request then goes to the real server.
	remote := compressor{roundTripFunc(func(r *http.Request) (*http.Response, error) {
		if r.Header.Get("Content-Encoding") != "gzip" || r.ContentLength > smallestCompressed {
			t.Errorf("sent %d bytes with %v", r.ContentLength, r.Header)
		}
		r.URL.Scheme, r.URL.Host = server.Scheme, server.Host
		return http.DefaultTransport.RoundTrip(r)
	})}
	answer, err := analyze(t, roundTripFunc(func(r *http.Request) (*http.Response, error) {
		r.URL.Host = "search.invalid"
		return remote.RoundTrip(r)
	}), text)
	if err != nil || !strings.Contains(answer, text) {
		t.Errorf("got %.100q, %v", answer, err)
	}
}

func TestSearchSignsWhatItSends(t *testing.T) {
	none := filepath.Join(t.TempDir(), "none")
	for name, value := range map[string]string{
		"AWS_EC2_METADATA_DISABLED": "true", "AWS_CONFIG_FILE": none, "AWS_SHARED_CREDENTIALS_FILE": none,
		"AWS_PROFILE":       "",
		"AWS_ACCESS_KEY_ID": "early", "AWS_SECRET_ACCESS_KEY": "secret", "AWS_SESSION_TOKEN": "token",
	} {
		t.Setenv(name, value)
	}
	address := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if got, want := r.Header.Get("Authorization"), signatureOf(t, r); got != want {
			http.Error(w, got+" is not "+want, http.StatusForbidden)
		}
	})
	search := servers{search: fmt.Sprintf("url: %q, aws: {region: eu-west-1}", address+"/prefix")}.open(t).Search
	t.Setenv("AWS_ACCESS_KEY_ID", "late") // The credentials are loaded by the first request.
	_, err := analyze(t, search, "hello")
	testenv.Must(t, err)
}

// signatureOf signs a request again as it arrived, as the service would.
func signatureOf(t *testing.T, r *http.Request) string {
	t.Helper()
	body, _ := io.ReadAll(r.Body)
	at, _ := time.Parse("20060102T150405Z", r.Header.Get("X-Amz-Date"))
	again := r.Clone(r.Context())
	again.URL.Scheme, again.URL.Host = "http", r.Host
	again.Header.Del("Content-Length")
	credentials := aws.Credentials{AccessKeyID: "late", SecretAccessKey: "secret", SessionToken: "token"}
	hash := fmt.Sprintf("%x", sha256.Sum256(body))
	if err := v4.NewSigner().SignHTTP(r.Context(), credentials, again, hash, "es", "eu-west-1", at); err != nil {
		t.Error(err)
	}
	return again.Header.Get("Authorization")
}
