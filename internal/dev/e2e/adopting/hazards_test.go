package adopting

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/driftless-sync/driftless/internal/dev/e2e/drill"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

func TestCheckHasTheServerJudgeMappingsAndLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.Config(`
		mappings:
		  - name: type
		    collection: %name%.items
		    elasticsearch: {index: "%name%-a", mappings: {properties: {n: {type: txet}}}}
		  - name: analyser
		    collection: %name%.items
		    elasticsearch: {index: "%name%-b-{{_id}}", mappings: {properties: {n: {type: text, analyzer: nope}}}}
		  - name: setting
		    collection: %name%.items
		    elasticsearch: {index: "%name%-c", settings: {refresh_interval: soon}}
		  - name: good
		    collection: %name%.items
		    elasticsearch:
		      index: "%name%-d"
		      settings: {number_of_replicas: 0}
		      mappings: {properties: {n: {type: text, analyzer: templated}}}`)
	search(t, w, "PUT", "/_index_template/%name%", `{"index_patterns": ["%name%-d*"],
		"template": {"settings": {"analysis": {"analyzer": {"templated": {"tokenizer": "standard"}}}}}}`)
	defer w.Search("DELETE", "/_index_template/%name%", "")
	w.Insert("items", `{"_id": 1}`)
	r := check(t, w)
	r.has(3, 0)
	r.fix("error", "types", `mapping type: .*txet`)
	r.fix("error", "types", `mapping analyser: .*nope`)
	r.fix("error", "types", `mapping setting: .*soon`)
	r.fix("ok", "types", "accepts .* mapping good")
	if made := w.Indexes(); len(made) > 0 {
		t.Errorf("check left %v", made)
	}
}

func TestCheckSaysThatRolloverCannotWork(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	for _, settings := range []string{
		`{index.lifecycle.rollover_alias: a}`, `{plugins: {index_state_management: {rollover_alias: a}}}`,
	} {
		w.Config(`mappings: [{collection: a.b, elasticsearch: {index: a, settings: ` + settings + `}}]`)
		r := report{t: t}
		w.RunJSON(&r, "check", "--offline")
		contains(t, r.fix("error", "elasticsearch", "rollover cannot work on a mirrored index"), "| date", "TTL index")
	}

	// The shared server has no lifecycle management, so this template is made up, after Elasticsearch's API.
	server := httptest.NewServer(http.HandlerFunc(func(reply http.ResponseWriter, request *http.Request) {
		body, known := map[string]string{
			"/": `{"version": {"number": "9.0.0"}}`,
			"/_index_template": `{"index_templates": [{"name": "logs", "index_template": {"index_patterns": ["a*"],
				"template": {"settings": {"index": {"lifecycle": {"rollover_alias": "a"}}}}}}]}`,
		}[request.URL.Path]
		if !known {
			body = `{"_source": {}}`
		}
		_, _ = reply.Write([]byte(body))
	}))
	defer server.Close()
	w.SearchURL = server.URL
	w.Config(`mappings: [{collection: "%name%.items", elasticsearch: {index: a}}]`)
	check(t, w).fix("warning", "templates", "_index_template/logs .* rollover cannot work")
}

func TestCheckNamesTheNearestFieldForAPathThatNoDocumentHas(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.Config(`
		mappings:
		  - name: wrong
		    collection: %name%.items
		    filter: {$or: [{actve: true}, {lines: {$elemMatch: {qyt: 1}}}], $expr: {$ne: [$namme, x]}}
		    exclude: [pasword, token]
		    rename: {titel: heading}
		    redis: {key: "%name%:a:{{_id}}:{{skuu}}"}
		  - name: joined
		    collection: %name%.items
		    pipeline: [{$lookup: {from: brands, localField: brnad, foreignField: cod, as: maker}}]
		    include: [maker.lable]
		    redis: {key: "%name%:b:{{_id}}"}
		  - name: right
		    collection: %name%.items
		    filter: {lines.0.qty: 1, active: {$ne: false}, $expr: {$ne: [$name, {$literal: $x}]}}
		    pipeline: [{$lookup: {from: brands, localField: brand, foreignField: code, as: maker}}]
		    exclude: [password, auth, lines.qty, maker.label]
		    redis: {key: "%name%:c:{{_id}}"}
		  - {name: empty, collection: "%name%.empty", exclude: [anything], redis: {key: "%name%:d:{{_id}}"}}`)
	w.Insert("items", `{"_id": 1, "active": true, "name": "n", "title": "t", "sku": "s", "password": "p", "brand": "b",
		"auth": {"token": "t"}, "lines": [{"qty": 1}]}`)
	w.Insert("brands", `{"_id": 1, "code": "b", "label": "l"}`)
	for _, name := range []string{"items", "brands", "empty"} {
		w.SetImages(name, true)
	}
	r := check(t, w)
	nearest := map[string]string{
		"actve": "active", "lines.qyt": "lines.qty", "namme": "name", "pasword": "password", "token": "auth.token",
		"titel": "title", "skuu": "sku", "brnad": "brand", "cod": "code", "maker.lable": "maker.label",
	}
	for path, want := range nearest {
		r.fix("warning", "fields", "names "+path+", .* the nearest field is "+want+"$")
	}
	if found := r.all("warning", "fields", "nearest"); len(found) != len(nearest) {
		t.Errorf("want %d warnings, got %+v", len(nearest), found)
	}
}

func TestCheckCountsTheSampledDocumentsThatHaveNoLocation(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.Config(`mappings: [{collection: "%name%.items", redis: {key: "%name%:{{_id}}:{{shop}}"}}]`)
	w.SetImages("items", true)
	w.Insert("items", `{"_id": 1, "shop": "a"}`, `{"_id": 2}`)
	check(t, w).fix("warning", "fields", "1 of 2 sampled documents .* dead letters .*shop")
}

func TestJoinToAnotherDatabaseIsNamedByCheckAndTheLog(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.Config(`
		mappings:
		  - collection: %name%.items
		    pipeline: [{$lookup: {from: %name%_core.users, localField: user, foreignField: _id, as: user}}]
		    redis: {key: "%name%:{{_id}}"}`)
	w.Insert("items", `{"_id": 1, "user": 1}`)
	w.Insert("%name%_core.users", `{"_id": 1}`)
	const said = `_core.users, but .* has no such collection.* MongoDB joins within one database`
	check(t, w).fix("warning", "collections", said)
	drill.Mentions(t, w.MustRun("run", "--once").Stderr, said)
}

func TestCollectionsThatShareLocationsAreNamedAlsoWhenOneAppearsLater(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.Config(`mappings: [{name: all, collection: "%name%.*", elasticsearch: {index: "w.{{$db}}.{{$collection}}"}}]`)
	w.Insert("users", `{"_id": 1}`)
	check(t, w).has(0, 0)
	service := w.Start("run")
	service.AwaitLog("snapshot published")

	w.Insert("Users", `{"_id": 1}`)
	const said = `\w+\.Users and \w+\.users to the same locations`
	service.AwaitLog(said)
	contains(t, check(t, w).fix("error", "collections", said), "except")
}

func TestCheckFindsACollectionThatCannotBeInAnIndexName(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.Config(`mappings: [{name: all, collection: "%name%.*", elasticsearch: {index: "w.{{$db}}.{{$collection}}"}}]`)
	w.Insert("Order Items", `{"_id": 1}`)
	w.SetImages("a#b", false)
	w.Insert("Orders", `{"_id": 1}`)
	r := check(t, w)
	r.has(2, 0)
	contains(t, r.fix("error", "names", `Order Items .* can never be an index name.* has a space[a-z ]*$`),
		w.Expand(`except: ["%name%.Order Items"]`))
	r.fix("error", "names", "a#b .* can never be an index name")

	w.Config(`
		mappings:
		  - collection: "%name%.*"
		    name: all
		    except: ["%name%.Order Items", "%name%.a#b"]
		    elasticsearch: {index: "w.{{$db}}.{{$collection}}"}`)
	check(t, w).has(0, 0)
}

func TestCommandsDoNotSpeakForASinkThatTheServiceDoesNotWriteTo(t *testing.T) {
	t.Parallel()
	w := drill.New(t, drill.BothSinks)
	w.Insert("items", `{"_id": 1}`)
	service := w.Serve(2)
	w.Once()
	check(t, w.World).has(0, 0)

	// This is how a search server answers that has no index.
	empty := httptest.NewServer(http.HandlerFunc(func(reply http.ResponseWriter, request *http.Request) {
		body := `{"version": {"number": "9.0.0"}}`
		switch {
		case strings.Contains(request.URL.Path, "/_doc/"):
			reply.WriteHeader(http.StatusNotFound)
			body = `{"error": {"type": "index_not_found_exception", "reason": "no such index"}, "status": 404}`
		case request.URL.Path != "/":
			body = `{}`
		}
		_, _ = reply.Write([]byte(body))
	}))
	defer empty.Close()
	other := testenv.PrivateRedis(t, testenv.RedisOptions{Volatile: true})
	for sink, c := range map[string]struct {
		address *string
		other   string
	}{"elasticsearch": {&w.SearchURL, empty.URL}, "redis": {&w.RedisURL, other.URL}} {
		own := *c.address
		*c.address = c.other
		w.Config(drill.BothSinks)
		for _, command := range []string{"run --once", "resnapshot", "verify --repair"} {
			w.Fails(1, command, sink+": the running service writes to another server")
		}
		// For longer than explain lets a service catch up.
		service.Signal(syscall.SIGSTOP)
		time.AfterFunc(5*time.Second, func() { service.Signal(syscall.SIGCONT) })
		w.Fails(1, "explain items --id 1", sink+": the running service writes to another server")
		r := check(t, w.World)
		contains(t, r.fix("warning", "snapshots", "sinks."+sink+" has changed"), "restart it")
		drill.Equal(t, "reassurances", r.all("ok", "snapshots", ""), nil)
		*c.address = own
	}
	drill.Snapshots(t, service.Stop().Stderr, "first_snapshot", "first_snapshot")

	w.RedisURL = other.URL
	w.Config(drill.BothSinks)
	w.Once()
	drill.Equal(t, "the keys in the other Redis", other.Client.Exists(t.Context(), w.Expand("%name%:items:1")).Val(), 1)
}
