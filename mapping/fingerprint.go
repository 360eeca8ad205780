package mapping

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// Fingerprint returns a digest that changes exactly when the targets need a rebuild. It covers Name. It ignores Tuning,
// KeepOnDrop, ForgetDeletedIndexes, UniqueIDs and how a copy is published, the order of Collections, Except, Include,
// Exclude and Rename, the order of keys in Options, and that in Filter and Pipeline wherever MongoDB ignores it or it
// only orders the fields of the result.
func (d Definition) Fingerprint() string {
	// A command and a service of different releases compare fingerprints, so what is written here must not change.
	var b []byte
	write := func(texts ...string) {
		b = appendLength(b, len(texts))
		for _, text := range texts {
			b = append(appendLength(b, len(text)), text...)
		}
	}
	write(d.Name, string(d.Format), d.Index, d.Key, d.Routing, canonicalJSON(d.Options))
	var renames, stages []string
	for _, r := range d.Rename {
		renames = append(renames, r.From+"\x00"+r.To)
	}
	for _, set := range [][]string{d.Collections, d.Include, d.Exclude, renames} {
		write(slices.Compact(slices.Sorted(slices.Values(set)))...)
	}
	for _, stage := range d.Pipeline {
		stages = append(stages, canonicalBSON(stage, inStage))
	}
	write(canonicalBSON(d.Filter, inQuery))
	write(stages...)
	if len(d.Except) > 0 {
		write(slices.Compact(slices.Sorted(slices.Values(d.Except)))...)
	}
	if d.Member+d.Value+d.Score+d.ExpireAt != "" || len(d.Embed) > 0 {
		write("content", d.Member, d.Value, d.Score, d.ExpireAt)
	}
	for _, e := range d.Embed {
		write(e.Model.Name, e.To, fmt.Sprint(e.Model.Dimensions, e.ChunkSize, e.ChunkOverlap))
		write(e.From...)
	}
	digest := sha256.Sum256(b)
	return hex.EncodeToString(digest[:16])
}

func canonicalJSON(text json.RawMessage) string {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	var object map[string]any
	if err := decoder.Decode(&object); err != nil {
		return string(text)
	}
	if len(object) == 0 {
		return ""
	}
	sorted, _ := json.Marshal(object) // what was decoded can be encoded
	return string(sorted)
}

func canonicalBSON(doc []byte, c role) string {
	if isEmpty(doc) {
		return ""
	}
	if validate(doc, 0) != nil {
		return string(doc)
	}
	return string(appendCanonical(nil, asValue(doc), c))
}

// role is what a value means to MongoDB where it stands, which decides whether the order of its keys matters.
type role uint8

const (
	inData      role = iota // compared or copied as it is
	inQuery                 // fields with their conditions
	inCondition             // operators, or else data
	inAll                   // the items of $all
	inSchema                // under $jsonSchema
	inStage
	inLookup
	inOutput        // an expression whose value only becomes part of the result
	inOperand       // an expression whose value may be compared
	inNamedOperands // the arguments of an operator that names them
)

var (
	// passThroughOperators copy their arguments to the result without looking at the order of fields.
	passThroughOperators = strings.Fields("$cond $switch $ifNull $map $mergeObjects $concatArrays $push $first $last")
	// unnamedOperators take one value, so a document after them is that value and not a set of named arguments.
	unnamedOperators = strings.Fields("$objectToArray $addToSet $min $max $mergeObjects $push $first $last " +
		"$toHashedIndexKey")
)

// of returns the role of a field of a document in role c.
func (c role) of(name string, value bson.RawValue) role {
	switch c {
	case inQuery:
		return roleByName(name, inCondition, map[string]role{
			"$and": inQuery, "$or": inQuery, "$nor": inQuery, "$expr": inOperand, "$jsonSchema": inSchema,
		})
	case inCondition:
		if name == "$elemMatch" && !matchesItems(value) {
			return inQuery
		}
		return roleByName(name, inData, map[string]role{
			"$not": inCondition, "$elemMatch": inCondition, "$all": inAll,
			"$geoWithin": inSchema, "$geoIntersects": inSchema,
		})
	case inSchema:
		return roleByName(name, inSchema, map[string]role{"enum": inData})
	case inStage:
		return roleByName(name, inOutput, map[string]role{"$match": inQuery, "$sort": inData, "$lookup": inLookup})
	case inLookup:
		return roleByName(name, inNamedOperands, map[string]role{"pipeline": inStage})
	}
	switch {
	case isLiteral(name) || name == "sortBy":
		return inData
	case c == inOutput && (!isOperator(name) || slices.Contains(passThroughOperators, name)):
		return inOutput
	case value.Type == bson.TypeEmbeddedDocument && (isOperator(name) && !slices.Contains(unnamedOperators, name) ||
		c == inNamedOperands && name == "vars"):
		return inNamedOperands
	case c == inNamedOperands && name == "branches":
		return inNamedOperands
	default:
		return inOperand
	}
}

func roleByName(name string, otherwise role, byName map[string]role) role {
	if c, ok := byName[name]; ok {
		return c
	}
	return otherwise
}

// appendCanonical appends v with the keys sorted wherever their order does not matter.
func appendCanonical(dst []byte, v bson.RawValue, c role) []byte {
	dst = append(dst, byte(v.Type))
	if c == inAll && v.Type != bson.TypeArray {
		c = inCondition
	}
	if !isContainer(v.Type) || c == inData || c == inCondition && !hasOperators(v) {
		return append(dst, v.Value...)
	}
	var parts []string
	for name, value := range members(v) {
		inner := c
		if v.Type != bson.TypeArray {
			inner = c.of(name, value)
		}
		parts = append(parts, string(appendCanonical(append([]byte(name), 0), value, inner)))
	}
	if v.Type != bson.TypeArray && c != inOperand {
		slices.Sort(parts)
	}
	dst = appendLength(dst, len(parts))
	for _, part := range parts {
		dst = append(appendLength(dst, len(part)), part...)
	}
	return dst
}
