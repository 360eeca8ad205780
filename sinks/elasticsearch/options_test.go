package elasticsearch

import (
	"testing"

	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

func TestEqualSettingsEncodeAlike(t *testing.T) {
	t.Parallel()
	for _, settings := range []string{
		`{"number_of_shards": 2, "refresh_interval": "5s", "sort.field": ["a"]}`,
		`{"index.refresh_interval": "5s", "index.number_of_shards": "2", "sort": {"field": ["a"]}, "codec": null}`,
		`{"index": {"sort": {"field": ["a"]}, "number_of_shards": 2, "refresh_interval": "5s"}}`,
	} {
		options, tuning, err := Options{Settings: []byte(settings), Mappings: []byte(`{}`), MaxIndexes: 1000}.Encode()
		testenv.Must(t, err)
		equal(t, string(options), `{"settings":{"number_of_shards":"2","sort.field":["a"]}}`)
		equal(t, string(tuning), `{"settings":{"refresh_interval":"5s"}}`)
	}
	options, tuning, err := Options{}.Encode()
	testenv.Must(t, err)
	equal(t, len(options)+len(tuning), 0)
}

func TestHarmfulOptionsAreRefused(t *testing.T) {
	t.Parallel()
	for text, o := range map[string]Options{
		"settings must be an object": {Settings: []byte(`[]`)},
		"mappings must be an object": {Mappings: []byte(`1`)},
		"given twice":                {Settings: []byte(`{"codec": "a", "index": {"codec": "b"}}`)},
		"hidden":                     {Settings: []byte(`{"index.hidden": false}`)},
		"blocks.write":               {Settings: []byte(`{"blocks": {"write": true}}`)},
		"_meta":                      {Mappings: []byte(`{"_meta": {"driftless": 1}}`)},
		"max_indexes":                {MaxIndexes: -1},
	} {
		_, _, err := o.Encode()
		fails(t, err, nil, text)
	}
}
