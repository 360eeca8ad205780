package mapping_test

import (
	"strings"
	"testing"

	"github.com/driftless-sync/driftless/mapping"
)

func TestLocationsOfACollectionHoldItsOwnAndOverlapWhereAnothersCanBeTheSame(t *testing.T) {
	for _, c := range []struct {
		index, key, other string
		overlap           bool
	}{
		{"", "{{$collection}}:{{_id}}", "b", false},
		{"", "{{$collection}}:{{_id}}", "a:b", true},
		{"", "{{$collection}}{{_id}}", "ab", true},
		{"", "{{_id}}", "b", true},
		{"x-{{$collection}}", "{{_id}}", "b", false},
		{"x-{{$collection}}", "{{_id}}", "A", true},
		{"x-{{$collection}}-{{month}}", "{{_id}}", "a-b", true},
	} {
		m := compile(t, mapping.Definition{Collections: []string{"shop.*"}, Index: c.index, Key: c.key, UniqueIDs: true})
		a, other := mapping.Namespace{DB: "shop", Collection: "a"}, mapping.Namespace{DB: "shop", Collection: c.other}
		source := doc(`{"_id": 1, "month": "jan"}`)
		if has, sure := m.LocationsOf(a).Has(must(m.Locate(a, source))); !has || !sure {
			t.Errorf("%+v lacks its own location", c)
		}
		if has, _ := m.LocationsOf(a).Has(must(m.Locate(other, source))); has != c.overlap ||
			m.LocationsOf(a).Overlap(m.LocationsOf(other)) != c.overlap {
			t.Errorf("%+v is wrong about the other collection", c)
		}
	}
}

func TestDigestOfAnOverlongIDDoesNotTellItsCollection(t *testing.T) {
	m := compile(t, mapping.Definition{Collections: []string{"shop.*"}, Index: "x", Key: "{{$collection}}:{{_id}}"})
	at := must(m.Locate(products, doc(`{"_id": "`+strings.Repeat("x", 600)+`"}`)))
	if has, sure := m.LocationsOf(products).Has(at); !has || sure {
		t.Errorf("has: %t, sure: %t", has, sure)
	}
}
