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
	// Member is the last part of the Location in FormatMember, where Key may have one field marked with each.
	Member string `bson:"member,omitempty"`

	// These templates read the pipeline's output. Value is the body in FormatText, and Score that in FormatMember, if
	// there is one. ExpireAt is the time from which the document is to be absent.
	Value    string `bson:"value,omitempty"`
	Score    string `bson:"score,omitempty"`
	ExpireAt string `bson:"expire_at,omitempty"`

	// Embed adds vectors to a JSON body, after all else.
	Embed []Embedding `bson:"embed,omitempty"`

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
		d.Member == other.Member && d.Value == other.Value && d.Score == other.Score && d.ExpireAt == other.ExpireAt &&
		slices.EqualFunc(d.Embed, other.Embed, Embedding.equal) &&
		bytes.Equal(d.Options, other.Options) && bytes.Equal(d.Tuning, other.Tuning) &&
		d.ManualPublish == other.ManualPublish && d.KeepPrevious == other.KeepPrevious &&
		(d.MaxShrink == other.MaxShrink || d.MaxShrink != nil && other.MaxShrink != nil && *d.MaxShrink == *other.MaxShrink)
}

// HasBody reports whether a location holds anything of its document. If not, any number of documents may share one.
func (d Definition) HasBody() bool {
	return d.Format != FormatNone && (d.Format != FormatMember || d.Score != "")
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
	// FormatText is the text of the Value template.
	FormatText Format = "text"
	// FormatMember is a member of a set, with no body, or of a sorted set, with its Score as the body.
	FormatMember Format = "member"
	// FormatNone has no body: the sink only learns which locations changed.
	FormatNone Format = "none"
)
