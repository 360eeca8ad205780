package mapping_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/driftless-sync/driftless/mapping"
)

func inRedis(t *testing.T, d def) *mapping.Mapping {
	t.Helper()
	d.Collections = []string{"shop.products"}
	m, err := mapping.Compile(d)
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func TestEachGivesALocationForEveryItem(t *testing.T) {
	for _, c := range [][3]string{
		{"t:{{a | each}}", `["x", 1, "x", null, 1.0, ""]`, "[7 in t:x 7 in t:1 7 in t:]"},
		{"t:{{a | each}}", `"x"`, "[7 in t:x]"},
		{"t:{{a | each}}", `[]`, "[]"},
		{"t:{{a | each}}", `null`, "[]"},
		{`{{a | each | default "none"}}`, `[]`, "[7 in none]"},
		{"{{a.b | each | lower}}:{{_id}}", `[{"b":"X"}, {"b":["x","Y"]}, {}, 5]`, "[7 in x:7 7 in y:7]"},
		{"t:{{a | each}}", `["x", ["y"]]`, "is an array"},
		{"t:{{a | each}}", `["x\u0000y"]`, "zero byte"},
	} {
		m := inRedis(t, def{Format: mapping.FormatMember, Key: c[0], Member: "{{_id}}"})
		got, err := m.AppendLocations(nil, products, doc(`{"_id":7,"a":`+c[1]+`}`))
		if !strings.Contains(fmt.Sprint(got, err), c[2]) || err != nil && len(got) > 0 || !m.Exclusive() {
			t.Errorf("%s of %s: got %v, %v", c[0], c[1], got, err)
		}
	}
}

func TestScoresValuesAndExpiry(t *testing.T) {
	score := inRedis(t, def{Format: mapping.FormatMember, Key: "k", Member: "{{_id}}", Score: "{{a}}"})
	orZero := inRedis(t, def{Format: mapping.FormatMember, Key: "k", Member: "{{_id}}", Score: `{{a | default "0"}}`})
	text := inRedis(t, def{Format: mapping.FormatText, Key: "{{_id}}", Value: "{{$collection}}/{{a}}", ExpireAt: "{{a}}"})
	for _, c := range []struct {
		m           *mapping.Mapping
		value, want string
	}{
		{score, `12`, "12 0"}, {score, `2.5`, "2.5 0"}, {score, `{"$numberDecimal":"0.10"}`, "0.1 0"}, {score, `1e300`, "1e+300 0"},
		{score, `{"$date":"1970-01-01T00:00:01Z"}`, "1000 0"}, {score, `null`, `add | default "0"`}, {orZero, `null`, "0 0"},
		{score, `"many"`, "no finite number"}, {score, `{"$numberDouble":"NaN"}`, "no finite number"}, {score, `true`, "no finite number"},
		{score, `{"$oid":"000000000000000000000001"}`, "no finite number"},
		{text, `{"$date":"1970-01-01T00:00:01Z"}`, "products/1970-01-01T00:00:01.000Z 1000"},
		{text, `{"$date":{"$numberLong":"-5"}}`, "Z 1"}, {text, `"soon"`, "$toDate"}, {text, `null`, "is null"},
	} {
		source := doc(`{"a":` + c.value + `}`)
		content, err := c.m.AppendContent(nil, products, source)
		expiry, expiryErr := c.m.ExpiresAt(source)
		if got := fmt.Sprint(string(content), " ", expiry, " ", errors.Join(err, expiryErr)); !strings.Contains(got, c.want) {
			t.Errorf("%s: got %q, want %q", c.value, got, c.want)
		}
	}
}

func TestOnlyTheFieldsOfTemplatesAreUsed(t *testing.T) {
	for name, d := range map[string]def{
		"score":              {Format: mapping.FormatMember, Key: "k", Member: "{{_id}}", Score: "{{a}}"},
		"each":               {Format: mapping.FormatMember, Key: "{{a | each}}", Member: "{{_id}}"},
		"member":             {Format: mapping.FormatMember, Key: "k", Member: "{{a}}"},
		"value":              {Format: mapping.FormatText, Key: "{{_id}}", Value: "{{b}}", Pipeline: stages(`[{"$set":{"b":"$a"}}]`)},
		"excluded expiry":    {Format: mapping.FormatJSON, Key: "{{_id}}", ExpireAt: "{{a}}", Exclude: []string{"a", "z"}},
		"expiry of a filter": {Format: mapping.FormatJSON, Key: "{{_id}}", ExpireAt: "{{a}}", Include: []string{"b"}, Filter: doc(`{"b":1}`)},
	} {
		if m := inRedis(t, d); !m.Uses(doc(`{"updatedFields":{"a":1}}`)) || m.Uses(doc(`{"updatedFields":{"z":1}}`)) {
			t.Errorf("%s: it must use a, and not z", name)
		}
	}
}

func embedding(t *testing.T, e mapping.Embedding) *mapping.Mapping {
	e.Model.Name, e.To = "m", "v"
	return inRedis(t, def{Format: mapping.FormatJSON, Key: "{{_id}}", Embed: []mapping.Embedding{e}})
}

func TestVectorsAreAddedToTheBody(t *testing.T) {
	quote := func(dst []byte, text mapping.Text) []byte { return strconv.AppendQuote(dst, "<"+text.Text+">") }
	whole, chunked := embedding(t, mapping.Embedding{From: []string{"b", "a.x"}}), embedding(t, mapping.Embedding{From: []string{"b"}, ChunkSize: 3})
	for _, c := range []struct {
		m          *mapping.Mapping
		body, want string
	}{
		{whole, `{"a":[{"x":"1\"é"},{"x":[2," ",null]}],"b":"t"}`, `{"a":[{"x":"1\"é"},{"x":[2," ",null]}],"b":"t","v":"<t\n1\"é\n2>"}`},
		{whole, `{"a.x":"dotted","v":1,"a.xy":"no"}`, `{"a.x":"dotted","a.xy":"no","v":"<dotted>"}`},
		{whole, `{"b":" ","v":1}`, `{"b":" "}`},
		{whole, `{}`, `{}`},
		{chunked, `{"b":"ab cd"}`, `{"b":"ab cd","v":[{"text":"ab","vector":"<ab>"},{"text":"cd","vector":"<cd>"}]}`},
	} {
		if got := string(c.m.AppendEmbedded(nil, []byte(c.body), quote)); got != c.want {
			t.Errorf("%s: got %s, want %s", c.body, got, c.want)
		}
	}
}

func chunksOf(t *testing.T, text string, size, overlap int) (chunks []string) {
	m := embedding(t, mapping.Embedding{From: []string{"a"}, ChunkSize: size, ChunkOverlap: overlap})
	for _, chunk := range m.Texts(must(json.Marshal(map[string]string{"a": text}))) {
		chunks = append(chunks, chunk.Text)
	}
	return chunks
}

func TestChunksEndAtParagraphsThenSentencesThenWords(t *testing.T) {
	for _, c := range []struct {
		text          string
		size, overlap int
		want          string
	}{
		{"One.\n\nTwo. Three four five", 20, 0, "One.|Two. Three four five"},
		{"One two. Three four five six", 20, 0, "One two.|Three four five six"},
		{"one two three four", 9, 0, "one two|three|four"},
		{"one two three four", 10, 5, "one two|two three|three four"},
		{"äöüäöüäö", 3, 1, "äöü|üäö|öüä|äö"},
		{"一二。三四五六", 5, 0, "一二。|三四五六"},
	} {
		if got := strings.Join(chunksOf(t, c.text, c.size, c.overlap), "|"); got != c.want {
			t.Errorf("%q: got %q, want %q", c.text, got, c.want)
		}
	}
}

func TestChunksFitAndLoseNothing(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	for range 500 {
		text, size := "", 1+random.IntN(30)
		for i := range random.IntN(120) {
			text += []string{" ", "\n", ". ", "   ", string(rune(0x4e00 + i))}[min(random.IntN(12), 4)]
		}
		overlap := random.IntN(size/2 + 1)
		chunks := chunksOf(t, text, size, overlap)
		all := strings.Join(chunks, "")
		if slices.ContainsFunc(chunks, func(c string) bool { return c == "" || utf8.RuneCountInString(c) > size || !strings.Contains(text, c) }) ||
			strings.ContainsFunc(text, func(r rune) bool { return r >= 0x4e00 && !strings.ContainsRune(all, r) }) ||
			overlap == 0 && strings.Join(strings.Fields(all), "") != strings.Join(strings.Fields(text), "") {
			t.Fatalf("%q in %d with %d: %q", text, size, overlap, chunks)
		}
	}
}
