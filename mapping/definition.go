package mapping

import (
	"bytes"
	"encoding/json"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// Definition says what one mapping puts into one sink. It is plain data: each generation stores the definition that it
// was built from, so the bson names are part of the stored format.
type Definition struct {
	// Name is unique among a deployment's mappings.
	Name string `bson:"name"`
	// Collections holds database.collection patterns, in which * matches any run of characters.
	Collections []string `bson:"collections"`
	// Except holds patterns for the collections that a wildcard must not take. One that Collections names is still read.
	Except []string `bson:"except,omitempty"`
	// UniqueIDs is the user's promise that documents of different collections never share a location.
	UniqueIDs bool `bson:"unique_ids,omitempty"`
	// KeepOnDrop serves the last copy of a dropped collection until the collection is back.
	KeepOnDrop bool `bson:"keep_on_drop,omitempty"`
	// ForgetDeletedIndexes leaves an index of a templated name deleted, instead of filling it again.
	ForgetDeletedIndexes bool `bson:"forget_deleted_indexes,omitempty"`

	// ManualPublish makes a finished copy wait until a person publishes it. So does a changed definition that leaves over
	// MaxShrink percent fewer documents, or with nil none at all.
	ManualPublish bool     `bson:"manual_publish,omitempty"`
	MaxShrink     *float64 `bson:"max_shrink,omitempty"`
	// KeepPrevious is how long the copy of an earlier definition stays current once it is replaced.
	KeepPrevious time.Duration `bson:"keep_previous,omitempty"`

	// Filter and Pipeline are run by MongoDB, in that order. Include or Exclude follows, then Rename.
	Filter   bson.Raw   `bson:"filter,omitempty"`
	Pipeline []bson.Raw `bson:"pipeline,omitempty"`
	Include  []string   `bson:"include,omitempty"`
	Exclude  []string   `bson:"exclude,omitempty"`
	Rename   []Rename   `bson:"rename,omitempty"`

	// Index, Key and Routing are the templates of the Location. Only Key is used outside FormatSearch.
	Index   string `bson:"index,omitempty"`
	Key     string `bson:"key"`
	Routing string `bson:"routing,omitempty"`
	Format  Format `bson:"format"`

	// Options and Tuning are JSON objects that only the sink reads. A change of Options needs a new generation; a
	// change of Tuning is applied in place.
	Options json.RawMessage `bson:"options,omitempty"`
	Tuning  json.RawMessage `bson:"tuning,omitempty"`
}

// Equal reports whether every field is the same. It is quick enough to ask of every mapping after every step of any.
func (d Definition) Equal(other Definition) bool {
	return d.Name == other.Name && slices.Equal(d.Collections, other.Collections) &&
		slices.Equal(d.Except, other.Except) && d.UniqueIDs == other.UniqueIDs && d.KeepOnDrop == other.KeepOnDrop &&
		d.ForgetDeletedIndexes == other.ForgetDeletedIndexes && bytes.Equal(d.Filter, other.Filter) &&
		slices.EqualFunc(d.Pipeline, other.Pipeline, slices.Equal) && slices.Equal(d.Include, other.Include) &&
		slices.Equal(d.Exclude, other.Exclude) && slices.Equal(d.Rename, other.Rename) &&
		d.Index == other.Index && d.Key == other.Key && d.Routing == other.Routing && d.Format == other.Format &&
		bytes.Equal(d.Options, other.Options) && bytes.Equal(d.Tuning, other.Tuning) &&
		d.ManualPublish == other.ManualPublish && d.KeepPrevious == other.KeepPrevious &&
		(d.MaxShrink == other.MaxShrink || d.MaxShrink != nil && other.MaxShrink != nil && *d.MaxShrink == *other.MaxShrink)
}

// Rename moves the field at the dotted path From to the dotted path To.
type Rename struct {
	From string `bson:"from"`
	To   string `bson:"to"`
}

// Format is the kind of body and location that a sink takes.
type Format string

const (
	// FormatSearch is a search document: no _id in the body, reserved field names escaped, overlong ids hashed.
	FormatSearch Format = "search"
	// FormatJSON is the whole shaped document as one JSON object.
	FormatJSON Format = "json"
	// FormatNone has no body: the sink only learns which locations changed.
	FormatNone Format = "none"
)
