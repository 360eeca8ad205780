package verify

import (
	"strconv"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/sinks"
)

func TestLocationSetGroupsWhatItHasSpilledInOrder(t *testing.T) {
	t.Setenv("TMPDIR", t.TempDir())
	const locations = 40_000
	s := newLocationSet(locations)
	defer s.close()
	for _, source := range []int{3, inSink} {
		for i := range locations {
			err := s.add(entry{
				Location: mapping.Location{Index: "items", Key: strconv.Itoa(i), Routing: strconv.Itoa(source)},
				Source:   source, Version: sinks.Version(i) << 40, ID: bson.RawValue{Type: bson.TypeBoolean, Value: []byte{1}},
			})
			if err != nil {
				t.Fatal(err)
			}
		}
	}
	if s.size == 0 {
		t.Fatal("nothing was spilled")
	}
	groups := 0
	err := s.each(func(group []entry) error {
		groups++
		i, _ := strconv.Atoi(group[0].Location.Key)
		if len(group) != 2 || group[0].Source != 3 || !group[0].ID.Boolean() ||
			group[1].Location.Routing != "-1" || group[1].Version != sinks.Version(i)<<40 {
			t.Fatalf("got %+v", group)
		}
		return nil
	})
	if err != nil || groups != locations {
		t.Errorf("%d groups (%v)", groups, err)
	}
}
