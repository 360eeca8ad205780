package adopting

import (
	"strings"
	"testing"

	"github.com/driftless-sync/driftless/internal/dev/e2e/harness"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

const password = "hunter2hunter2"

func TestPrivileges(t *testing.T) {
	t.Parallel()
	server := testenv.PrivateMongo(t, testenv.MongoOptions{Auth: true})
	for name, test := range map[string]func(*testing.T, *harness.World){
		"DocumentedOnesAreEnough":  documentedPrivilegesAreEnough,
		"CheckGrantsWhatIsMissing": checkGrantsWhatIsMissing,
		"CheckKnowsWhatEventsNeed": checkKnowsWhatEventsNeed,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cache := testenv.PrivateRedis(t, testenv.RedisOptions{Password: "for-the-test-only"})
			w := newWorld(t, harness.WithMongo(server), harness.WithRedis(cache))
			w.MongoURI = strings.Replace(server.BareURI, "://", "://"+w.Name+":"+password+"@", 1)
			w.RedisURL = "redis://sync:" + password + "@" + cache.Nodes[0].Addr
			test(t, w)
		})
	}
}

func setUser(t *testing.T, w *harness.World, rules string) {
	t.Helper()
	args := []any{"acl", "setuser", "sync"}
	for rule := range strings.FieldsSeq(w.Expand(rules)) {
		args = append(args, strings.Trim(rule, "'"))
	}
	testenv.Must(t, w.Redis.Do(t.Context(), args...).Err())
}

func headroom(t *testing.T, w *harness.World) any {
	t.Helper()
	var status struct{ Lanes []map[string]any }
	if code := w.RunJSON(&status, "status").Code; code != 0 || len(status.Lanes) == 0 {
		t.Fatalf("status exited with %d and has %d lanes", code, len(status.Lanes))
	}
	seconds, listed := status.Lanes[0]["oplog_headroom_seconds"]
	if !listed {
		t.Fatal("status has no headroom")
	}
	return seconds
}

func documentedPrivilegesAreEnough(t *testing.T, w *harness.World) {
	names := strings.NewReplacer(`"sync"`, `"`+w.Name+`"`, `"shop"`, `"`+w.Name+`"`, "PASSWORD", password)
	commands := fromDocs(t, "privileges.md", `(?sm)^db.getSiblingDB\("admin"\).runCommand\((.*?)\)$`, 3)
	command(t, w.Mongo.Database("admin"), names.Replace(commands[0]))
	setUser(t, w, "on >"+password+" ~%name%:items:* "+fromDocs(t, "privileges.md", "(?s)## Redis.*?```(.*?)```", 1)[0])
	w.Insert("items", `{"_id": 1}`, `{"_id": 2}`, `{"_id": 3}`)

	// The user sees one database, so init needs no name.
	printed := w.MustRun("init", "--uri", "%mongo%", "--redis", "%redis%").Stdout
	contains(t, printed, "set MONGODB_PASSWORD", "set REDIS_PASSWORD")
	config := read(t, w.Dir, "driftless.yaml")
	if strings.Contains(config+printed, password) {
		t.Fatal("init wrote or printed the password")
	}
	w.Env = []string{"MONGODB_PASSWORD=" + password, "REDIS_PASSWORD=" + password}
	r := check(t, w)
	r.has(0, 0)
	r.fix("note", "oplog", "may not read the oplog")
	r.fix("note", "eviction", "may not see")

	items := harness.Items("items").RedisOnly()
	// A busy machine can miss a short lease, and the log must be free of warnings.
	write(t, w, "driftless.yaml", strings.Replace(config, "\nstate:\n", "\nstate:\n  lease: 5m\n", 1))
	service := w.Start("run")
	w.AwaitExact(items)
	w.Update("items", 1, `{"$set": {"n": 1}}`)
	w.Delete("items", 2)
	w.AwaitExact(items)
	testenv.Must(t, w.Redis.Del(t.Context(), w.Name+":items:3").Err())
	for _, args := range []string{"verify --repair", "resnapshot", "dead-letters retry", "preview items"} {
		w.MustRun(strings.Fields(args)...)
		w.AssertExact(items)
	}
	if seconds := headroom(t, w); seconds != nil {
		t.Errorf("headroom is %v without the right to read the oplog", seconds)
	}
	service.Stop()
	if lines := service.LogLines("WARN|ERROR"); len(lines) > 0 {
		t.Errorf("the service complained: %v", lines)
	}

	for _, text := range commands[1:] {
		command(t, w.Mongo.Database("admin"), names.Replace(text))
	}
	write(t, w, "driftless.yaml", strings.Replace(config, "enable_images: false", "enable_images: true", 1))
	check(t, w).fix("note", "images", "will turn pre- and post-images on")
	w.MustRun("resnapshot")
	if r := check(t, w); len(r.all("note", "images", "")) > 0 || headroom(t, w) == nil {
		t.Error("the optional rights did not turn images on and show the headroom")
	}
}

func checkGrantsWhatIsMissing(t *testing.T, w *harness.World) {
	w.Config(`
		source:
		  enable_images: true
		mappings:
		  - collection: %name%.items
		    redis: {key: "%name%:items:{{n}}"}`)
	w.Insert("items", `{"_id": 1, "n": 1}`)
	command(t, w.DB, `{"createIndexes": "items", "indexes": [{"name": "n", "key": {"n": 1}, "unique": true}]}`)
	r := check(t, w)
	r.has(2, 0)
	r.fix("error", "rights", "MongoDB refuses the login")
	r.fix("error", "rights", "Redis refuses the login")

	command(t, w.Mongo.Database("admin"), w.Expand(`{"createUser": "%name%", "pwd": "`+password+`", "roles": [
		{"role": "read", "db": "state_%name%"}]}`))
	setUser(t, w, "on >"+password)
	// Each round shows what the rights of the last one let it see.
	for round := 0; ; round++ {
		if r = check(t, w); r.Errors == 0 {
			break
		} else if round == 4 {
			t.Fatal("the fixes do not end the errors")
		}
		for _, f := range r.Findings {
			if rules, ok := strings.CutPrefix(f.Fix, "redis-cli ACL SETUSER sync "); ok {
				setUser(t, w, rules)
			} else if f.Level == "error" || f.Topic == "oplog" && f.Fix != "" {
				mongosh(t, w, f.Fix)
			}
		}
	}
	r.fix("ok", "oplog", "")
	w.MustRun("run", "--once")
	w.MustRun("verify")
	w.AssertExact(harness.Items("items").RedisOnly())

	w.Config(`mappings: [{collection: ["%name%.items", "%name%_b.items"], redis: {key: "%name%:items:{{$db}}:{{_id}}"}}]`)
	mongosh(t, w, check(t, w).fix("error", "rights", "may not watch the whole cluster"))
	w.MustRun("run", "--once")
}

func checkKnowsWhatEventsNeed(t *testing.T, w *harness.World) {
	var privileges []string
	for _, name := range []string{"leases", "catalogs", "lanes", "requests", "dead_letters"} {
		privileges = append(privileges, `{"resource": {"db": "state_%name%", "collection": "driftless_`+name+`"},
			"actions": ["find", "insert", "update", "remove", "createIndex"]}`)
	}
	admin := w.Mongo.Database("admin")
	command(t, admin, w.Expand(`{"createRole": "%name%", "roles": [], "privileges": [`+strings.Join(privileges, ",")+`]}`))
	command(t, admin, w.Expand(`{"createUser": "%name%", "pwd": "`+password+`",
		"roles": ["%name%", {"role": "read", "db": "%name%"}]}`))
	setUser(t, w, "on >"+password+" ~* +@all")
	w.Insert("items", `{"_id": 1}`)
	w.Config(`mappings: [{collection: "%name%.items", redis: {key: "%name%:items:{{_id}}"}}]`)
	check(t, w).fix("ok", "rights", "can be written")

	w.Config(`
		source:
		  enable_images: true
		events: [{collection: "%name%.items", redis: {stream: items}}]`)
	r := check(t, w)
	r.fix("error", "rights", "on the state database")
	r.fix("warning", "images", "lacks the collMod right")
}
