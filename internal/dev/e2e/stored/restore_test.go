package stored

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/dev/e2e/drill"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

// restoration puts one fixture into one world.
type restoration struct {
	*fixture
	t *testing.T
	w drill.World
	// shift is added to every time, in seconds. It puts the fixture an hour ago, whatever this machine's clock says.
	shift int64
	// from and until are the times around the restoring of the source, whose inserts stand in for a job's events.
	from, until bson.Timestamp
}

// restore returns a world that holds the fixture in a directory, and that fixture under the world's name.
func restore(t *testing.T, dir string) (drill.World, *fixture) {
	t.Helper()
	w := drill.New(t, config)
	r := restoration{fixture: load(t, dir, w.Name), t: t, w: w}
	w.Config(r.About.config())
	r.shift = time.Now().Add(-time.Hour).Unix() - r.About.CapturedAt.Unix()
	r.from = r.now()
	r.source()
	r.until = r.now()
	r.state()
	r.search()
	r.redis()
	return w, r.fixture
}

func (r restoration) now() bson.Timestamp {
	var reply struct {
		OperationTime bson.Timestamp `bson:"operationTime"`
	}
	testenv.Must(r.t, r.w.DB.RunCommand(r.t.Context(), bson.M{"ping": 1}).Decode(&reply))
	return reply.OperationTime
}

func (r restoration) parse(text string) (document bson.D) {
	testenv.Must(r.t, bson.UnmarshalExtJSON([]byte(text), true, &document))
	return document
}

func (r restoration) source() {
	for collection, documents := range r.Source {
		r.w.SetImages(collection, true)
		for _, text := range documents {
			r.w.Insert(collection, r.parse(string(text)))
		}
	}
}

func (r restoration) state() {
	var uuids []string
	for collection, uuid := range collectionUUIDs(r.t, r.w) {
		uuids = append(uuids, r.About.UUIDs[collection], uuid)
	}
	// The source is whole, so the checkpoints stand just after it.
	position := bson.M{"time": bson.Timestamp{T: r.until.T, I: r.until.I + 1}, "through": r.until}

	for collection, documents := range r.State {
		for _, text := range documents {
			document := r.parse(strings.NewReplacer(uuids...).Replace(string(text)))
			r.rebind(document, position)
			if collection == "driftless_dead_letters" {
				document[0].Value = r.letterID(document)
			}
			_, err := r.w.StateDB.Collection(collection).InsertOne(r.t.Context(), document)
			testenv.Must(r.t, err)
		}
	}
}

// rebind shifts the times and versions in a value, and gives its checkpoints the position.
func (r restoration) rebind(value any, position bson.M) any {
	switch v := value.(type) {
	case bson.A:
		for i := range v {
			v[i] = r.rebind(v[i], position)
		}
	case bson.D:
		for i, field := range v {
			switch field.Key {
			case "position":
				v[i].Value = position
			case "jobs":
				jobs, _ := r.rebind(field.Value, position).(bson.A)
				for _, job := range jobs {
					r.placeJob(job.(bson.D))
				}
			case "version":
				v[i].Value = r.version(field.Value.(int64))
			case "definition": // its dates are the user's
			default:
				v[i].Value = r.rebind(field.Value, position)
			}
		}
	case bson.DateTime:
		if v > 0 {
			return v + bson.DateTime(1000*r.shift)
		}
	case bson.Timestamp:
		if v.T > 0 {
			return bson.Timestamp{T: uint32(int64(v.T) + r.shift), I: v.I}
		}
	}
	return value
}

func (r restoration) placeJob(job bson.D) {
	for i, field := range job {
		if at, isTime := map[string]bson.Timestamp{"from": r.from, "until": r.until}[field.Key]; isTime {
			job[i].Value = at
		}
	}
}

func (r restoration) version(stored int64) int64 { return stored + r.shift<<31 }

// letterID makes the id that format 1 gives the dead letter of a document whose _id is a string.
func (r restoration) letterID(document bson.D) bson.Binary {
	raw, err := bson.Marshal(document)
	testenv.Must(r.t, err)
	letter := bson.Raw(raw)
	id := letter.Lookup("document", "id")
	sum := sha256.Sum256(fmt.Appendf(nil, "%s\x00%s\x00%d\x00%[1]s.items\x00%[4]c%s", r.w.Name,
		letter.Lookup("sink").StringValue(), letter.Lookup("generation").Int64(), byte(id.Type), id.Value))
	return bson.Binary{Data: sum[:16]}
}

// shardHistories cannot be restored, so they are left for the sink to note again.
var shardHistories = regexp.MustCompile(`,"histories":\[[^\]]*\]`)

func (r restoration) search() {
	var uuids []string
	for name, x := range r.Search {
		body, err := json.Marshal(map[string]any{"settings": x.Settings, "mappings": x.Mappings, "aliases": x.Aliases})
		testenv.Must(r.t, err)
		r.w.Request("PUT", "/"+name, string(body))
		uuids = append(uuids, x.UUID, describe(r.t, r.w, name).UUID)
	}
	for name, x := range r.Search {
		for _, d := range x.Documents {
			if name != controlIndex(r.w.Name) {
				d.Version = r.version(d.Version)
			}
			query := url.Values{"version_type": {"external"}, "version": {fmt.Sprint(d.Version)}}
			if d.Routing != "" {
				query.Set("routing", d.Routing)
			}
			var source bytes.Buffer
			testenv.Must(r.t, json.Compact(&source, d.Source))
			r.w.Request("PUT", "/"+name+"/_doc/"+url.PathEscape(d.ID)+"?"+query.Encode(),
				strings.NewReplacer(uuids...).Replace(shardHistories.ReplaceAllString(source.String(), "")))
		}
	}
}

func (r restoration) redis() {
	for name, k := range r.Redis {
		if k.String != "" {
			r.w.Command("SET", name, k.String)
		}
		for field, value := range k.Hash {
			r.w.Command("HSET", name, field, value)
		}
		for _, member := range k.Members {
			r.w.Command("SADD", name, member)
		}
		for member, score := range k.Scores {
			r.w.Command("ZADD", name, fmt.Sprint(score), member)
		}
		for escaped, text := range k.Ledger {
			field, err := url.PathUnescape(escaped)
			testenv.Must(r.t, err)
			value, err := hex.DecodeString(text)
			testenv.Must(r.t, err)
			if !strings.HasPrefix(field, "driftless:") || strings.HasPrefix(field, "driftless:m:") {
				r.shiftRecords(value)
			}
			r.w.Command("HSET", name, field, string(value))
		}
		if k.Expires {
			r.w.Command("EXPIRE", name, "3600")
		}
	}
}

// shiftRecords knows the ledger's records, as docs/storage-redis.md has them.
func (r restoration) shiftRecords(records []byte) {
	order := binary.BigEndian
	for record := range slices.Chunk(records, 27) {
		version, deadline := record[14:22], record[23:]
		order.PutUint64(version, uint64(r.version(int64(order.Uint64(version)))))
		if at := order.Uint32(deadline); at > 0 {
			order.PutUint32(deadline, uint32(int64(at)+r.shift))
		}
	}
}
