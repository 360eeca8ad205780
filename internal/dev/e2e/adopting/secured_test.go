//go:build matrix

package adopting

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"

	"github.com/driftless-sync/driftless/internal/dev/e2e/harness"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

// securedWorld reaches Elasticsearch over TLS with a client certificate.
type securedWorld struct {
	*harness.World
	t  *testing.T
	ca *testenv.CA
	// role is the documented one, for this world's names.
	role string
}

func TestSecuredSearch(t *testing.T) {
	t.Parallel()
	for _, version := range []string{testenv.Elasticsearch8, testenv.Elasticsearch9} {
		t.Run(version, func(t *testing.T) {
			ca := testenv.NewCA(t)
			server := testenv.PrivateSearch(t, testenv.SearchOptions{Version: version, TLS: ca})
			address, err := url.Parse(server.URL)
			testenv.Must(t, err)
			for name, test := range map[string]func(securedWorld){
				"Password": securedWorld.syncsWithAPassword, "APIKey": securedWorld.syncsWithAnAPIKey,
				"Refusals": securedWorld.namesWhatIsWrong, "Aliases": securedWorld.needsRightsOnCarriedAliases,
				"Optional": securedWorld.seesMoreWithTheOptionalRights,
			} {
				t.Run(name, func(t *testing.T) {
					t.Parallel()
					w := newWorld(t, harness.WithSearch(&testenv.SearchServer{URL: asSuperuser(t, address, ca)}))
					w.SearchURL = "https://" + address.Host
					role := fromDocs(t, "privileges.md", "PUT _security/role/driftless\n(.*)", 1)[0]
					role = strings.NewReplacer("shop", w.Name, "products", w.Name+"-items").Replace(role)
					test(securedWorld{World: w, t: t, ca: ca, role: role})
				})
			}
		})
	}
}

// asSuperuser returns a plain address for the oracle, which knows neither TLS nor logins.
func asSuperuser(t *testing.T, server *url.URL, ca *testenv.CA) string {
	secret, _ := server.User.Password()
	proxy := httptest.NewServer(&httputil.ReverseProxy{
		Transport: &http.Transport{TLSClientConfig: ca.ClientConfig()},
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(server)
			r.Out.SetBasicAuth(server.User.Username(), secret)
		},
	})
	t.Cleanup(proxy.Close)
	return proxy.URL
}

func (w securedWorld) mutualTLS() string {
	return fmt.Sprintf("tls: {ca_file: %q, cert_file: %q, key_file: %q}",
		w.ca.File, w.ca.Client.CertFile, w.ca.Client.KeyFile)
}

// connect maps items to a fixed and to a templated index.
func (w securedWorld) connect(settings ...string) {
	w.Config(`
		sinks: {elasticsearch: {url: "%search%", ` + strings.Join(settings, ", ") + `}}
		state:
		  lease: 5m
		source:
		  enable_images: true
		mappings:
		  - {name: all, collection: "%name%.items", elasticsearch: {index: "%name%-items"}}
		  - {name: each, collection: "%name%.items", elasticsearch: {index: "%name%-items-{{kind}}"}}`)
}

// addUser returns the login of a new user with the role.
func (w securedWorld) addUser(role string) string {
	search(w.t, w.World, "PUT", "/_security/role/%name%", role)
	search(w.t, w.World, "PUT", "/_security/user/%name%", `{"password": "`+password+`", "roles": ["%name%"]}`)
	return `username: "%name%", password: ` + password
}

// grant follows a fix, which must leave nothing to find.
func (w securedWorld) grant(fix string) {
	_, role, _ := strings.Cut(fix, "PUT _security/role/driftless ")
	w.addUser(role)
	check(w.t, w.World).has(0, 0)
}

func (w securedWorld) syncsWithAPassword() { w.mainJob(w.addUser(w.role)) }

func (w securedWorld) syncsWithAnAPIKey() {
	var key struct{ Encoded string }
	reply := search(w.t, w.World, "POST", "/_security/api_key",
		`{"name": "%name%", "role_descriptors": {"driftless": `+w.role+`}}`)
	testenv.Must(w.t, json.Unmarshal([]byte(reply), &key))
	w.mainJob(fmt.Sprintf("api_key: %q", key.Encoded))
}

func (w securedWorld) mainJob(login string) {
	w.connect(login, w.mutualTLS())
	targets := []harness.Target{
		harness.Items("items").SearchOnly(),
		{Collections: []string{"items"}, Index: "%name%-items-*", IndexOf: func(d harness.Doc) string {
			return w.Name + "-items-" + d.Text("kind")
		}},
	}
	w.Insert("items", `{"_id": 1, "kind": "a"}`, `{"_id": 2, "kind": "a"}`, `{"_id": 3, "kind": "b"}`)
	r := check(w.t, w.World)
	r.has(0, 0)
	r.fix("ok", "rights", "the search user may manage, read and write")

	service := w.Start("run")
	w.AwaitExact(targets...)
	w.Update("items", 1, `{"$set": {"kind": "c"}}`)
	w.Delete("items", 2)
	w.AwaitExact(targets...)
	search(w.t, w.World, "DELETE", "/%name%-items/_doc/3", "")
	search(w.t, w.World, "PUT", "/%name%-items/_doc/stray", "{}")
	for _, args := range []string{"verify --repair", "resnapshot", "verify"} {
		w.MustRun(strings.Fields(args)...)
		w.AssertExact(targets...)
	}
	service.Stop()
	if lines := service.LogLines("WARN|ERROR"); len(lines) > 0 {
		w.t.Errorf("the service complained: %v", lines)
	}
}

func (w securedWorld) namesWhatIsWrong() {
	w.Insert("items", `{"_id": 1, "kind": "a"}`)
	login := w.addUser(strings.Replace(w.role, `, "write"`, "", 1))
	for _, c := range []struct{ url, login, tls, topic, message, fix string }{
		{w.SearchURL, login, "tls: true", "elasticsearch", "unknown authority", "tls.ca_file"},
		{w.SearchURL, login, fmt.Sprintf("tls: {ca_file: %q}", w.ca.File), "elasticsearch", "cannot reach", "tls"},
		{strings.Replace(w.SearchURL, "https", "http", 1), login, "tls: false", "elasticsearch", "cannot reach", "wants TLS"},
		{w.SearchURL, login + "-wrong", w.mutualTLS(), "rights", "refuses the login", "password"},
		{w.SearchURL, `api_key: "no:` + password + `"`, w.mutualTLS(), "rights", "refuses the login", "api_key"},
		{w.SearchURL, login, w.mutualTLS(), "rights", "lacks manage, read or write", "PUT _security/role"},
	} {
		w.SearchURL = c.url
		w.connect(c.login, c.tls)
		r := check(w.t, w.World)
		r.has(1, 0)
		contains(w.t, r.fix("error", c.topic, c.message), c.fix)
		result := w.Run("run", "--once", "--give-up-after", "1s")
		if result.Code != 1 || strings.Contains(result.Stderr, password) {
			w.t.Errorf("where check says %q, run --once exits with %d or shows the password", c.message, result.Code)
		}
	}
	w.grant(check(w.t, w.World).fix("error", "rights", "lacks"))
	w.MustRun("run", "--once")
	w.AssertExact(harness.Items("items").SearchOnly())
}

func (w securedWorld) needsRightsOnCarriedAliases() {
	w.Insert("items", `{"_id": 1, "kind": "a"}`)
	w.connect(w.addUser(w.role), w.mutualTLS())
	w.MustRun("run", "--once")
	search(w.t, w.World, "PUT", "/"+w.Hits("%name%-items")[0].Index+"/_alias/%name%-app", "")
	app := harness.Target{Collections: []string{"items"}, Index: "%name%-app"}
	fix := check(w.t, w.World).fix("warning", "rights", "lacks manage on .*-app")
	if result := w.Run("resnapshot", "all"); result.Code != 1 {
		w.t.Errorf("resnapshot exited with %d", result.Code)
	}
	w.AssertExact(app)
	w.grant(fix)
	w.MustRun("resnapshot", "all")
	w.AssertExact(app)
}

func (w securedWorld) seesMoreWithTheOptionalRights() {
	w.Insert("items", `{"_id": 1}`)
	w.Config(`
		sinks: {elasticsearch: {url: "%search%", ` + w.addUser(w.role) + ", " + w.mutualTLS() + `}}
		mappings: [{collection: "%name%.items", elasticsearch: {index: "%name%-items", ingest_pipeline: absent}}]`)
	r := check(w.t, w.World)
	contains(w.t, r.fix("note", "templates", "may not see"), "monitor")
	contains(w.t, r.fix("note", "elasticsearch", "may not see whether the ingest pipeline"), "read_pipeline")

	w.addUser(strings.Replace(w.role, "{", `{"cluster": ["monitor", "read_pipeline"], `, 1))
	r = check(w.t, w.World)
	r.fix("error", "elasticsearch", "ingest pipeline absent .* does not exist")
	if notes := r.all("note", "templates", ""); len(notes) > 0 {
		w.t.Errorf("got %v", notes)
	}
}
