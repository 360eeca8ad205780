package models

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/dev/e2e/drill"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

func TestInitWritesWhatAnExpertWould(t *testing.T) {
	t.Parallel()
	w := drill.New(t, "")
	w.World.Config("")
	var brands []any
	for range 5 {
		brands = append(brands, bson.M{"_id": bson.NewObjectID(), "apiKey": "k"})
	}
	w.Insert("brands", brands...)
	w.Insert("categories", drill.Numbered(0, 3)...)
	w.Insert("users", drill.Documents(100, func(id int) bson.M {
		brand, year := brands[id%5].(bson.M)["_id"].(bson.ObjectID), any(1900+id)
		if id%33 == 0 {
			year = "unknown"
		}
		return bson.M{
			"password": "hunter2", "auth": bson.M{"resetToken": "t", "has_password": true}, "token_count": id, "year": year,
			"home": bson.M{"type": "Point", "coordinates": bson.A{1.5, 2}}, "embedding": testenv.FakeVector("", fmt.Sprint(id), 96),
			"brand": brand, "liked": bson.A{brand.Hex()}, "first": brand.Hex(), "category_id": id % 3, "stars": id % 3,
		}
	})...)
	result := w.MustRun("init", "--uri", "%mongo%", "--database", "%name%", "--elasticsearch", "%search%")
	drill.Mentions(t, result.Stdout+result.Stderr, `look like secrets, which are excluded: \["auth.resetToken" "password"\]`)
	path := filepath.Join(w.Dir, "driftless.yaml")
	text, err := os.ReadFile(path)
	testenv.Must(t, err)
	drill.Mentions(t, string(text), `exclude: \[auth.resetToken, password\]`, `exclude: \[apiKey\]`, `has_password: \{type: boolean`,
		`token_count: \{type: long`, `year: \{type: double, ignore_malformed: true\} # 9\d% numbers`, `home: \{type: geo_point`,
		`embedding: .*(dims: 96|dimension: 96|index: false.*96 numbers.*k-NN plugin)`,
		`#   - \$lookup: \{from: brands, localField: brand,.*secrets`, `#   - \$lookup: \{from: categories, localField: category_id,`)
	drill.Equal(t, "suggested joins", strings.Count(string(text), "$lookup"), 4)

	// The suggestions work as they are.
	enabled := strings.NewReplacer("# pipeline:", "pipeline:", "#   - $lookup", "  - $lookup", "database: driftless", "database: "+w.StateDB.Name())
	testenv.Must(t, os.WriteFile(path, []byte(enabled.Replace(string(text))), 0o600))
	drill.Contains(t, "the summary", w.Once().Stdout, " 0 dead letters")
	user := string(w.Hits("%name%-users")[0].Source)
	drill.Mentions(t, user, `"joined_brand":\[\{`, `"joined_liked":\[\{`, `"joined_first":\[\{`, `"joined_category_id":\[\{`)
	drill.Equal(t, "a password is indexed", strings.Contains(user, "hunter2"), false)
	w.MustRun("verify")
}
