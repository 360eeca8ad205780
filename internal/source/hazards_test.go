package source

import (
	"strings"
	"testing"

	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/snapshot"
)

func TestCollectionsThatCanReachOneLocationAreNamed(t *testing.T) {
	const severe, possible, none = "the same locations", "can be the same id or key", ""
	for _, c := range []struct{ index, key, collections, want string }{
		{"{{$db}}.{{$collection}}", "{{_id}}", "d.Users d.users", severe},
		{"{{$db}}.{{$collection}}", "{{_id}}", "D.a d.a", severe},
		{"{{$db}}_{{$collection}}", "{{_id}}", "a_b.c a.b_c", severe},
		{"{{$db}}.{{$collection}}", "{{$collection}}:{{_id}}", "d.Users d.users", none},
		{"{{$db}}.{{$collection}}", "{{_id}}", "d.user d.users", none},
		{"{{$db}}.{{$collection}}-{{region}}", "{{_id}}", "d.logs d.logs-old d.other", possible},
		{"", "{{$db}}:{{$collection | lower}}:{{_id}}", "d.Users d.users", severe},
		{"", "{{$db}}:{{$collection}}:{{_id}}", "d.Users d.users d.user", none},
		{"", "{{$db}}:{{$collection}}{{_id}}", "d.shard1 d.shard10", possible},
		{"", "{{_id}}{{$collection}}:{{$db}}", "d.a d.1a", possible},
		{"", "{{region}}:{{$db}}:{{$collection}}:{{_id}}", "d.a d.b", none},
	} {
		for _, promised := range []bool{false, true} {
			d := mapping.Definition{Name: "m", Collections: []string{"*.*"}, Index: c.index, Key: c.key, UniqueIDs: promised}
			if d.Format = mapping.FormatJSON; c.index != "" {
				d.Format = mapping.FormatSearch
			}
			m, err := mapping.Compile(d)
			if err != nil {
				t.Fatal(err)
			}
			var listed []snapshot.Collection
			for name := range strings.FieldsSeq(c.collections) {
				db, collection, _ := strings.Cut(name, ".")
				ns := mapping.Namespace{DB: db, Collection: collection}
				listed = append(listed, snapshot.Collection{Namespace: ns, Kind: "collection", Source: true})
			}
			got := Hazards(m, listed)
			if c.want == none || promised {
				if len(got) > 0 {
					t.Errorf("%+v: a false alarm: %+v", c, got)
				}
			} else if len(got) != 1 || got[0].Severe != (c.want == severe) || !strings.Contains(got[0].Text, c.want) ||
				!strings.Contains(got[0].Text, listed[0].Namespace.String()) ||
				!strings.Contains(got[0].Text, listed[1].Namespace.String()) {
				t.Errorf("%+v: got %+v", c, got)
			}
		}
	}
}
