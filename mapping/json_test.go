package mapping_test

import (
	"encoding/hex"
	"encoding/json"
	"math/big"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/mapping"
)

func binary(subtype, base64 string) string {
	return `{"$binary":{"base64":"` + base64 + `","subType":"` + subtype + `"}}`
}

var valueTable = [][2]string{
	{`"plain text of some length"`, `"plain text of some length"`},
	{`"q\" b\\ \n\r\t \u0000\u001f é 😀 <>&"`, `"q\" b\\ \n\r\t \u0000\u001f é 😀 <>&"`},
	{`{"$symbol":"s"}`, `"s"`},
	{`{"$code":"f()"}`, `"f()"`},
	{`{"$code":"f()","$scope":{"x":1}}`, `"f()"`},
	{`-2147483648`, `-2147483648`},
	{`9223372036854775807`, `9223372036854775807`},
	{`10.0`, `10.0`},
	{`0.1`, `0.1`},
	{`{"$numberDouble":"-0.0"}`, `-0.0`},
	{`1e21`, `1e+21`},
	{`1.5e-7`, `1.5e-07`},
	{`{"$numberDouble":"NaN"}`, `null`},
	{`{"$numberDouble":"-Infinity"}`, `null`},
	{`{"$numberDecimal":"10"}`, `10.0`},
	{`{"$numberDecimal":"-19.90"}`, `-19.90`},
	{`{"$numberDecimal":"1E+3"}`, `1E+3`},
	{`{"$numberDecimal":"1000000000000000.000000000000000001"}`, `1000000000000000.000000000000000001`},
	{`{"$numberDecimal":"NaN"}`, `null`},
	{`{"$numberDecimal":"Infinity"}`, `null`},
	{`true`, `true`},
	{`{"$date":"2024-01-02T03:04:05Z"}`, `"2024-01-02T03:04:05.000Z"`},
	{`{"$date":{"$numberLong":"-1"}}`, `"1969-12-31T23:59:59.999Z"`},
	{`{"$date":{"$numberLong":"253402300800000"}}`, `"+10000-01-01T00:00:00.000Z"`},
	{`{"$date":{"$numberLong":"-62167219200000"}}`, `"0000-01-01T00:00:00.000Z"`},
	{`{"$date":{"$numberLong":"-62167219200001"}}`, `"-0001-12-31T23:59:59.999Z"`},
	{`{"$date":{"$numberLong":"9223372036854775807"}}`, `"+292278994-08-17T07:12:55.807Z"`},
	{`{"$date":{"$numberLong":"-9223372036854775808"}}`, `"-292275055-05-16T16:47:04.192Z"`},
	{`{"$oid":"65a1b2c3d4e5f60718293a4b"}`, `"65a1b2c3d4e5f60718293a4b"`},
	{binary("04", "c//SZESzTGmQ6OfR38A11A=="), `"73ffd264-44b3-4c69-90e8-e7d1dfc035d4"`},
	{binary("04", "AQI="), `"AQI="`},
	{binary("09", "JwAAAP5CzczMPQ=="), `[127.0,0.1]`},
	{binary("09", "AwB//w=="), `[127,-1]`},
	{binary("09", "EAB//w=="), `[127,255]`},
	{binary("09", "JwAB"), `"JwAB"`},
	{binary("00", "//8="), `"//8="`},
	{binary("02", "//8="), `"//8="`},
	{`{"$timestamp":{"t":4294967295,"i":2}}`, `{"t":4294967295,"i":2}`},
	{`{"$regularExpression":{"pattern":"^a\\d\"","options":"im"}}`, `"/^a\\d\"/im"`},
	{`null`, `null`},
	{`{"$undefined":true}`, `null`},
	{`{"$minKey":1}`, `null`},
	{`{"$maxKey":1}`, `null`},
	{
		`{"$dbPointer":{"$ref":"c","$id":{"$oid":"65a1b2c3d4e5f60718293a4b"}}}`,
		`{"$ref":"c","$id":"65a1b2c3d4e5f60718293a4b"}`,
	},
	{`{}`, `{}`},
	{`[]`, `[]`},
}

func TestValuesFollowTheTableAtEveryDepth(t *testing.T) {
	for _, m := range []*mapping.Mapping{compile(t, mapping.Definition{}), compile(t, mapping.Definition{Index: "i"})} {
		for _, row := range valueTable {
			const frame = `{"v":@,"deep":[{"v":[@,1]}]}`
			got, want := body(t, m, doc(strings.ReplaceAll(frame, "@", row[0]))), strings.ReplaceAll(frame, "@", row[1])
			if got != want {
				t.Errorf("%s:\n got %s\nwant %s", row[0], got, want)
			}
		}
	}
}

func TestEveryByteIsEscapedAtEveryOffset(t *testing.T) {
	m := compile(t, mapping.Definition{})
	for c := 1; c < 256; c++ {
		for at := range 18 {
			text := []byte(strings.Repeat("x", 18))
			text[at] = byte(c)
			got := body(t, m, raw(bson.D{{Key: string(text), Value: string(text)}}))
			var decoded map[string]string
			want := strings.ToValidUTF8(string(text), "\uFFFD")
			err := json.Unmarshal([]byte(got), &decoded)
			if err != nil || !utf8.ValidString(got) || decoded[want] != want {
				t.Fatalf("%q gave %q (%v)", text, got, err)
			}
		}
	}
}

func TestBSONCorpusGivesValidJSON(t *testing.T) {
	folder := os.Getenv("BSON_CORPUS")
	if folder == "" {
		t.Skip("BSON_CORPUS is not set: point it at source/bson-corpus/tests of github.com/mongodb/specifications")
	}
	m, count := compile(t, mapping.Definition{}), 0
	for _, file := range must(filepath.Glob(filepath.Join(folder, "*.json"))) {
		var suite struct {
			Valid []struct {
				Description string
				Canonical   string `json:"canonical_bson"`
				Degenerate  string `json:"degenerate_bson"`
				Extended    string `json:"canonical_extjson"`
			}
			DecodeErrors []struct{ Description, BSON string }
		}
		if err := json.Unmarshal(must(os.ReadFile(file)), &suite); err != nil {
			t.Fatal(err)
		}
		for _, c := range suite.Valid {
			count++
			got := body(t, m, must(hex.DecodeString(c.Canonical)))
			if !json.Valid([]byte(got)) ||
				c.Degenerate != "" && !json.Valid([]byte(body(t, m, must(hex.DecodeString(c.Degenerate))))) {
				t.Errorf("%s, %s: invalid JSON %s", file, c.Description, got)
			}
			if strings.Contains(file, "decimal128") {
				var extended struct{ D map[string]string }
				_ = json.Unmarshal([]byte(c.Extended), &extended)
				want := extended.D["$numberDecimal"]
				if strings.Contains(want, "N") || strings.Contains(want, "I") {
					want = "null"
				} else if !strings.ContainsAny(want, ".E") {
					want += ".0"
				}
				if got != `{"d":`+want+`}` {
					t.Errorf("%s: got %s, want %s", c.Description, got, want)
				}
			}
		}
		for _, c := range suite.DecodeErrors {
			// Invalid UTF-8 is replaced, a scope is not read, and old binary with a wrong inner length is kept whole.
			tolerated := strings.Contains(c.Description, "UTF-8") || strings.Contains(c.Description, "bad scope doc") ||
				strings.Contains(c.Description, "subtype 0x02")
			got, err := m.AppendBody(nil, must(hex.DecodeString(c.BSON)))
			if err == nil && (!tolerated || !json.Valid(got)) {
				t.Errorf("%s, %s: accepted as %s", file, c.Description, got)
			}
		}
	}
	if count < 700 {
		t.Errorf("found only %d valid cases in %s", count, folder)
	}
}

func TestSearchBodyDropsIDAndEscapesReservedNames(t *testing.T) {
	m := compile(t, mapping.Definition{Index: "i"})
	for source, want := range map[string]string{
		`{"_id":1}`: `{}`,
		`{"a":1,"_id":1,"_type":2,"n":{"_id":1,"_version":2}}`: `{"a":1,"_type":2,"n":{"_id":1,"_version":2}}`,
		`{"_id":1,"_version":1,"_source":2,"_doc_count":3}`:    `{"_version_":1,"_source_":2,"_doc_count_":3}`,
		`{"_version":1,"_version_":2,"_version__":3}`:          `{"_version___":1,"_version_":2,"_version__":3}`,
	} {
		if got := body(t, m, doc(source)); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	if got := body(t, compile(t, mapping.Definition{Format: mapping.FormatNone}), doc(`{"_id":1}`)); got != "" {
		t.Errorf("FormatNone gave %s", got)
	}
}

func shapes(tb testing.TB) []*mapping.Mapping {
	return []*mapping.Mapping{
		compile(tb, mapping.Definition{}),
		compile(tb, mapping.Definition{Index: "i-{{a | lower | default \"x\"}}", Routing: "{{_id | typed}}"}),
		compile(tb, mapping.Definition{Include: []string{"a.a", "v"}}),
		compile(tb, mapping.Definition{Exclude: []string{"a.b"}, Rename: []mapping.Rename{{From: "a.a", To: "a.c"}}}),
	}
}

func TestTruncatedAndDeepDocumentsAreErrors(t *testing.T) {
	nested := func(levels int) bson.Raw {
		d := bson.D{}
		for range levels {
			d = bson.D{{Key: "a", Value: d}}
		}
		return raw(d)
	}
	whole := product()
	for _, m := range shapes(t) {
		body(t, m, nested(200))
		if got, err := m.AppendBody([]byte("kept"), nested(1000)); err == nil || string(got) != "kept" {
			t.Errorf("1000 levels gave %.20q, %v", got, err)
		}
		for n := range whole {
			if _, err := m.AppendBody(nil, whole[:n]); err == nil {
				t.Fatalf("accepted the first %d bytes", n)
			}
		}
	}
}

func TestDamagedDocumentsGiveValidJSONOrAnError(t *testing.T) {
	mappings := shapes(t)
	for _, row := range valueTable {
		source := doc(`{"_id":` + row[0] + `,"a":{"a":[` + row[0] + `]}}`)
		for at, good := range source {
			for _, bad := range []byte{0, 0xff, good + 1, good - 1, byte(at % 20)} {
				source[at] = bad
				for _, m := range mappings {
					if got, err := m.AppendBody(nil, source); err == nil && !json.Valid(got) {
						t.Fatalf("%x gave %q", []byte(source), got)
					}
					_, _ = m.Locate(products, source) // must not panic
				}
			}
			source[at] = good
		}
	}
}

func TestEqualNumbersHaveOneSpellingAndIdentity(t *testing.T) {
	decimal := func(s string) string { return `{"$numberDecimal":"` + s + `"}` }
	tiny := new(big.Float).SetFloat64(1.0/(1<<30)).Text('f', 30)
	for want, equals := range map[string][]string{
		"1":                     {`1`, `1.0`, `{"$numberLong":"1"}`, decimal("1.00")},
		"0":                     {`0`, `{"$numberDouble":"-0.0"}`, decimal("-0E+10")},
		"-2.5":                  {`-2.5`, decimal("-2.500")},
		"1000":                  {`1000`, decimal("1E+3")},
		"4611686018427387904":   {`4611686018427387904`, `4611686018427387904.0`, decimal("4611686018427387904")},
		"9223372036854775808":   {`9223372036854775808.0`, decimal("9223372036854775808")},
		"1e+22":                 {`1e22`, decimal("10E+21")},
		"9.313225746154785e-10": {tiny, decimal(tiny)},
		`{"a":[1,{"b":2}]}`:     {`{"a":[1,{"b":2}]}`, `{"a":[1.0,{"b":` + decimal("2.0") + `}]}`},
	} {
		for _, text := range equals {
			if got := mapping.Spell(value(text)); got != want {
				t.Errorf("%s is spelled %s, want %s", text, got, want)
			}
			if mapping.Identity(value(text)) != mapping.Identity(value(equals[0])) {
				t.Errorf("%s and %s have different identities", text, equals[0])
			}
		}
	}
}

func product() bson.Raw {
	variant := func(sku string, stock int) bson.D {
		return bson.D{{Key: "sku", Value: sku}, {Key: "colour", Value: "slate"}, {Key: "stock", Value: stock}}
	}
	return raw(bson.D{
		{Key: "_id", Value: bson.NewObjectID()},
		{Key: "name", Value: "Insulated steel bottle, 750 ml"},
		{Key: "description", Value: strings.Repeat("Keeps drinks cold for a day and hot for half of one. ", 8)},
		{Key: "price", Value: 24.95},
		{Key: "cost", Value: must(bson.ParseDecimal128("11.40"))},
		{Key: "active", Value: true},
		{Key: "created", Value: time.Date(2024, 1, 2, 3, 4, 5, 0, time.UTC)},
		{Key: "tags", Value: bson.A{"outdoor", "kitchen", "steel"}},
		{Key: "brand", Value: bson.D{{Key: "name", Value: "Café Nord"}, {Key: "country", Value: "SE"}}},
		{Key: "variants", Value: bson.A{variant("B-750-S", 12), variant("B-750-M", 340), variant("B-750-L", 0)}},
	})
}

func TestPlainBodyDoesNotAllocate(t *testing.T) {
	source, buffer := product(), make([]byte, 0, 4096)
	for _, d := range []mapping.Definition{{}, {Index: "products"}} {
		m := compile(t, d)
		if n := testing.AllocsPerRun(100, func() { must(m.AppendBody(buffer, source)) }); n != 0 {
			t.Errorf("%+v: %v allocations", d, n)
		}
	}
}

func BenchmarkAppendBody(b *testing.B) {
	for name, d := range map[string]mapping.Definition{
		"plain":   {Index: "products"},
		"exclude": {Index: "products", Exclude: []string{"cost", "variants.stock"}},
		"rename":  {Index: "products", Rename: []mapping.Rename{{From: "name", To: "title"}}},
	} {
		b.Run(name, func(b *testing.B) {
			m, source, buffer := compile(b, d), product(), make([]byte, 0, 4096)
			b.ReportAllocs()
			for b.Loop() {
				must(m.AppendBody(buffer, source))
			}
			b.ReportMetric(float64(len(source)), "doc-bytes")
		})
	}
}

func BenchmarkLocate(b *testing.B) {
	m, source := compile(b, mapping.Definition{Index: "products"}), product()
	b.ReportAllocs()
	for b.Loop() {
		must(m.Locate(products, source))
	}
}
