package harness

import (
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// Target says what one mapping should have put in the sinks. Set Index, KeyPrefix or both.
type Target struct {
	Collections []string // as for World.Collection
	// Stages is an aggregation pipeline in extended JSON that does the work of filter, pipeline, include, exclude and
	// rename. It must keep _id. Leave out a document that should be a dead letter with a $match.
	Stages string

	Index   string           // the name that users search; with IndexOf, a wildcard over all such names
	IndexOf func(Doc) string // for a templated index
	ID      func(Doc) string // default: the text of _id
	Routing func(Doc) string

	KeyPrefix string           // every key that starts with it is compared
	Key       func(Doc) string // what follows the prefix; default: the text of _id
	Hash      bool
	Foreign   func(key string) bool // keys with the prefix that are not this target's
	Value     func(Doc) string      // a string's text, in place of JSON
	ExpireAt  string                // the path of the date from which a key is absent

	Sets   func(Doc) []string // what follows the prefix in the key of each set that has the document's member
	Member func(Doc) string   // default: the text of _id
	Score  func(Doc) string   // for sorted sets

	// Embed is the field of the result whose text the model "fake" of StartModel has embedded into "vector".
	Embed string
}

// Items is the target of a mapping of one collection C to the index "%name%-C" and the keys "%name%:C:{{_id}}".
func Items(collection string) Target {
	return Target{
		Collections: []string{collection}, Index: "%name%-" + collection, KeyPrefix: "%name%:" + collection + ":",
	}
}

// SearchOnly returns the target without its keys.
func (t Target) SearchOnly() Target { t.KeyPrefix = ""; return t }

// RedisOnly returns the target without its index.
func (t Target) RedisOnly() Target { t.Index = ""; return t }

// Doc is a source document before any stage, as templates see it.
type Doc struct {
	Database, Collection string
	Raw                  bson.Raw
}

// Text returns the value at a dotted path as a template spells it, or "" if there is none.
func (d Doc) Text(path string) string {
	value, err := d.Raw.LookupErr(strings.Split(path, ".")...)
	if err != nil {
		return ""
	}
	return templateText(value)
}

// Items returns the text of each item of the array at a path.
func (d Doc) Items(path string) (texts []string) {
	array, _ := d.Raw.Lookup(strings.Split(path, ".")...).ArrayOK()
	items, _ := array.Values() // any other value has none
	for _, item := range items {
		texts = append(texts, templateText(item))
	}
	return texts
}

func idText(d Doc) string { return d.Text("_id") }
