package snapshot_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/driftless-sync/driftless/internal/dev/testenv"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/snapshot"
)

type fixture struct {
	*testing.T
	db     *mongo.Database
	reader *snapshot.Reader
}

func newFixture(t *testing.T) fixture {
	t.Parallel()
	client, err := mongo.Connect(options.Client().ApplyURI(testenv.Mongo(t)))
	f := fixture{T: t}
	f.must(err)
	f.db, f.reader = client.Database(testenv.Name(t)), snapshot.NewReader(client, nil)
	t.Cleanup(func() {
		f.must(f.db.Drop(context.Background()))
		f.must(client.Disconnect(context.Background()))
	})
	return f
}

func (f fixture) must(err error) {
	if f.Helper(); err != nil {
		f.Fatal(err)
	}
}

func (f fixture) raw(text string) (raw bson.Raw) {
	f.must(bson.UnmarshalExtJSON([]byte(text), false, &raw))
	return raw
}

func (f fixture) insert(documents ...string) {
	for _, document := range documents {
		_, err := f.db.Collection("items").InsertOne(f.Context(), f.raw(document))
		f.must(err)
	}
}

func (f fixture) query(filter string, stages ...string) snapshot.Query {
	definition := mapping.Definition{
		Name: "items", Collections: []string{f.db.Name() + ".items"}, Key: "{{_id | typed}}", Format: mapping.FormatJSON,
	}
	if filter != "" {
		definition.Filter = f.raw(filter)
	}
	for _, stage := range stages {
		definition.Pipeline = append(definition.Pipeline, f.raw(stage))
	}
	m, err := mapping.Compile(definition)
	f.must(err)
	listed, err := f.reader.Collections(f.Context(), m)
	f.must(err)
	now, err := f.reader.Now(f.Context())
	f.must(err)
	return snapshot.Query{Namespace: listed[0].Namespace, UUID: listed[0].UUID, Mapping: m, NotBefore: now}
}

// readAll returns each row's body or problem by its _id, and fails if a document is read twice or too early.
func (f fixture) readAll(q snapshot.Query, spanSize int, afterSpan func()) map[string]string {
	rows := map[string]string{}
	f.must(f.reader.Walk(f.Context(), q, bson.RawValue{}, func() int { return spanSize }, func(span snapshot.Span) error {
		defer afterSpan()
		return f.reader.Range(f.Context(), q, span, func(page snapshot.Page) error {
			for _, row := range page.Rows {
				id := mapping.Spell(row.ID)
				if _, twice := rows[id]; twice || page.At.Before(q.NotBefore) {
					f.Errorf("%s was read twice, or at %v", id, page.At)
				}
				if rows[id] = row.Problem; row.Shaped != nil {
					body, err := q.Mapping.AppendBody(nil, row.Shaped)
					f.must(err)
					rows[id] = string(body)
				}
			}
			return nil
		})
	}))
	return rows
}

func TestSpansCoverIDsOfEveryTypeOnce(t *testing.T) {
	for name, create := range map[string]*options.CreateCollectionOptionsBuilder{
		"plain":     options.CreateCollection(),
		"clustered": options.CreateCollection().SetClusteredIndex(bson.M{"key": bson.M{"_id": 1}, "unique": true}),
		"collated":  options.CreateCollection().SetCollation(&options.Collation{Locale: "en", Strength: 2}),
		"capped":    options.CreateCollection().SetCapped(true).SetSizeInBytes(1 << 20),
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.must(f.db.CreateCollection(t.Context(), "items", create))
			f.insert(`{"_id": "a"}`, `{"_id": "B"}`, `{"_id": "c"}`, `{"_id": 1}`, `{"_id": 2.5}`, `{"_id": null}`, `{"_id": {"x": 1}}`,
				`{"_id": true}`, `{"_id": {"$oid": "000000000000000000000001"}}`)
			want := []string{"000000000000000000000001", "1", "2.5", "B", "a", "c", "null", "true", `{"x":1}`}
			for _, size := range []int{1, 2, 8, 9, 100} {
				got := slices.Sorted(maps.Keys(f.readAll(f.query(""), size, func() {})))
				if diff := cmp.Diff(want, got); diff != "" {
					t.Errorf("spans of %d: %s", size, diff)
				}
			}
		})
	}
}

func TestWalkEndsThoughInsertsOutrunIt(t *testing.T) {
	f := newFixture(t)
	f.insert(`{}`, `{}`, `{}`)
	spans := 0
	rows := f.readAll(f.query(""), 1, func() {
		if spans++; spans > 10 {
			t.Fatal("the walk chases the inserts")
		}
		f.insert(`{}`, `{}`)
	})
	if len(rows) != 3 {
		t.Errorf("read %d documents", len(rows))
	}
}

func TestSpanLargerThanOneReplyIsReadWhole(t *testing.T) {
	f := newFixture(t)
	for id := range 3 {
		_, err := f.db.Collection("items").InsertOne(t.Context(), bson.M{"_id": id, "text": strings.Repeat("x", 6<<20)})
		f.must(err)
	}
	rows := f.readAll(f.query(""), 100, func() {})
	if len(rows) != 3 || len(rows["2"]) < 6<<20 {
		t.Errorf("read %d documents", len(rows))
	}
}

func TestFaultyDocumentStandsAloneAndIsNotQuoted(t *testing.T) {
	f := newFixture(t)
	f.insert(`{"_id": 1, "n": "5", "tags": [1]}`, `{"_id": 2, "n": "secret", "tags": [1]}`,
		`{"_id": 3, "n": "7", "tags": [1, 2]}`, `{"_id": 4, "n": "8", "tags": []}`)
	const failed = "MongoDB could not evaluate the filter or pipeline for this document: ConversionFailure (code 241)"
	got := f.readAll(f.query("", `{"$unwind": "$tags"}`, `{"$project": {"_id": 0, "n": {"$toInt": "$n"}}}`), 100, func() {})
	if diff := cmp.Diff(map[string]string{
		"1": `{"n":5}`, "2": failed, "3": "the pipeline yields several rows for this document; it may yield one at most", "4": "",
	}, got); diff != "" {
		t.Error(diff)
	}
	got = f.readAll(f.query(`{"$expr": {"$lt": [{"$toInt": "$n"}, 6]}}`), 100, func() {})
	if diff := cmp.Diff(map[string]string{"1": `{"_id":1,"n":"5","tags":[1]}`, "2": failed}, got); diff != "" {
		t.Error(diff)
	}
}

func TestFewKeysGiveTheSameRowsWithoutTheirSources(t *testing.T) {
	f := newFixture(t)
	f.insert(`{"_id": 1, "n": [1]}`, `{"_id": 2, "n": [2]}`, `{"_id": 3, "n": []}`, `{"_id": 4, "n": [1, 2]}`,
		`{"_id": 5, "n": [0]}`, `{"_id": 6, "n": [1], "hidden": true}`)
	q := f.query(`{"hidden": null}`, `{"$unwind": "$n"}`, `{"$set": {"n": {"$divide": [2, "$n"]}}}`)
	read := func(forLocation bool, numbers []int) (rows []string, sourcesRead bool) {
		var ids []bson.RawValue
		for _, n := range numbers {
			ids = append(ids, f.raw(fmt.Sprintf(`{"_id": %d}`, n)).Lookup("_id"))
		}
		q.SourceForLocation = forLocation
		f.must(f.reader.Keys(f.Context(), q, ids, func(page snapshot.Page) error {
			for _, row := range page.Rows {
				rows = append(rows, fmt.Sprint(row.ID, row.Shaped, row.Problem, page.At.Before(q.NotBefore)))
				sourcesRead = sourcesRead || row.Source.Lookup("n").Type == bson.TypeArray
			}
			return nil
		}))
		return rows, sourcesRead
	}
	for i, numbers := range [][]int{{1, 2}, {1, 3}, {3, 4}, {1, 5}, {1, 6}, {1, 7}} {
		want, _ := read(false, numbers)
		if got, sourcesRead := read(true, numbers); !slices.Equal(got, want) || sourcesRead != (i > 0) {
			t.Errorf("%v: got %v, want %v; sources read: %t", numbers, got, want, sourcesRead)
		}
	}
}

func TestPipelineThatMongoDBRejectsIsNotBlamedOnADocument(t *testing.T) {
	f := newFixture(t)
	f.insert(`{"_id": 1}`)
	q := f.query("", `{"$set": {"n": {"$toUpper": [1, 2]}}}`)
	err := f.reader.Range(t.Context(), q, snapshot.Span{}, func(snapshot.Page) error { return nil })
	if !errors.Is(err, snapshot.ErrRejected) {
		t.Errorf("got %v", err)
	}
}

func TestDroppedOrReplacedCollectionIsNotReadAsEmpty(t *testing.T) {
	f := newFixture(t)
	f.insert(`{"_id": 1}`)
	q := f.query("")
	for _, change := range []func(){func() { f.must(f.db.Drop(t.Context())) }, func() { f.insert(`{"_id": 1}`) }} {
		change()
		q.NotBefore, _ = f.reader.Now(t.Context())
		err := f.reader.Range(t.Context(), q, snapshot.Span{}, func(snapshot.Page) error { return nil })
		if !errors.Is(err, snapshot.ErrReplaced) {
			t.Errorf("got %v", err)
		}
	}
}

func TestPartitionsShareTheDocumentsOut(t *testing.T) {
	f := newFixture(t)
	_, err := f.db.Collection("items").InsertMany(t.Context(), slices.Repeat([]bson.M{{}}, 90))
	f.must(err)
	all, total := map[string]string{}, 0
	for index := range 3 {
		q := f.query("")
		q.Partition = snapshot.Partition{Index: index, Count: 3}
		share := f.readAll(q, 40, func() {})
		maps.Copy(all, share)
		if total += len(share); len(share) == 0 {
			t.Errorf("partition %d is empty", index)
		}
	}
	if len(all) != 90 || total != 90 {
		t.Errorf("the shares hold %d documents, %d of them distinct", total, len(all))
	}
}
