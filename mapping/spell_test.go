package mapping_test

import (
	"testing"

	"github.com/driftless-sync/driftless/mapping"
)

func TestTemplatesSpellValuesLikeTheBodyWithoutQuotes(t *testing.T) {
	m := compile(t, mapping.Definition{Key: "{{v}}"})
	for source, want := range map[string]string{
		`"a \"b\"\n"`:                 "a \"b\"\n",
		`{"$symbol":"s"}`:             "s",
		`9223372036854775807`:         "9223372036854775807",
		`10.0`:                        "10",
		`{"$numberDecimal":"-19.50"}`: "-19.5",
		`{"$date":{"$numberLong":"253402300800000"}}`:                      "+10000-01-01T00:00:00.000Z",
		`{"$binary":{"base64":"c//SZESzTGmQ6OfR38A11A==","subType":"04"}}`: "73ffd264-44b3-4c69-90e8-e7d1dfc035d4",
		`{"$binary":{"base64":"//8=","subType":"00"}}`:                     "//8=",
		`{"$timestamp":{"t":1,"i":2}}`:                                     `{"t":1,"i":2}`,
		`{"$regularExpression":{"pattern":"^a\\d","options":"i"}}`:         `/^a\d/i`,
	} {
		got, err := m.Locate(products, doc(`{"_id":1,"v":`+source+`}`))
		if err != nil || got.Key != want {
			t.Errorf("%s: got %q, %v; want %q", source, got.Key, err, want)
		}
	}
}
