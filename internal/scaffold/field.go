package scaffold

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
)

const (
	// maxDepth is below the search servers' limit of 20.
	maxDepth = 18
	// maxKeys is the number of keys above which an object is taken to use data as keys.
	maxKeys = 200
)

// kinds is a set of the kinds of value that a search server tells apart.
type kinds uint16

const (
	integer kinds = 1 << iota
	fraction
	boolean
	date
	identifier
	text
	binary
	vector
	object
)

// field is all that the sample held at one path. An array counts as its items, as in a search index.
type field struct {
	kinds    kinds
	children map[string]*field
	// unmappable marks an object with keys that an index cannot have, or that lies too deep.
	unmappable bool
	// place marks a field with a geospatial index, and shape one that held GeoJSON other than a point.
	place, shape bool
	// checked marks a place whose index makes MongoDB refuse bad GeoJSON in every document.
	checked bool

	// objects counts the subdocuments seen, and geoJSON those of them that are geometries.
	objects, geoJSON int
	// numbers and texts count values.
	numbers, texts int
	// length is that of every array or binary vector seen, or negative if they differ. loose is set by any other value.
	length int
	loose  bool
	// hasArrays is set if a document can have several values here.
	hasArrays bool
	// asVector is set once the field is taken for an embedding.
	asVector suggestion
	// examples holds some values that could be ids.
	examples []bson.RawValue
}

func (f *field) at(path []string) *field {
	for _, name := range path {
		if f.children == nil {
			f.children = map[string]*field{}
		}
		if f.children[name] == nil {
			f.children[name] = &field{}
		}
		f.kinds |= object
		f = f.children[name]
	}
	return f
}

var shapes = []string{"LineString", "Polygon", "MultiPoint", "MultiLineString", "MultiPolygon", "GeometryCollection"}

func (f *field) seeDocument(document bson.Raw, depth int) {
	f.kinds |= object
	kind, _ := document.Lookup("type").StringValueOK()
	f.shape = f.shape || slices.Contains(shapes, kind)
	parts := cmp.Or(document.Lookup("coordinates").Type, document.Lookup("geometries").Type)
	if f.objects++; parts == bson.TypeArray && (kind == "Point" || slices.Contains(shapes, kind)) {
		f.geoJSON++
	}
	elements, _ := document.Elements() // The server has validated it.
	for _, element := range elements {
		if path, ok := pathOf(element.Key(), depth); !ok {
			f.unmappable = true
		} else if len(f.children) <= maxKeys {
			f.at(path).seeWhole(element.Value(), depth+len(path))
		}
	}
}

// pathOf splits a key at its dots, as a search server does. ok is false if an index cannot have it at that depth.
func pathOf(key string, depth int) (path []string, ok bool) {
	path = strings.Split(strings.ToValidUTF8(key, "\uFFFD"), ".")
	return path, depth+len(path) <= maxDepth && !slices.ContainsFunc(path, isBlank)
}

func isBlank(name string) bool { return strings.TrimSpace(name) == "" }

// seeWhole takes the value of a key, and not an item of it.
func (f *field) seeWhole(value bson.RawValue, depth int) {
	switch length := vectorLength(value); {
	case value.Type == bson.TypeNull:
	case length == 0:
		f.loose = true
	case f.length == 0:
		f.length = length
	case f.length != length:
		f.length = -1
	}
	f.see(value, depth)
}

func (f *field) see(value bson.RawValue, depth int) {
	if value.IsNumber() {
		f.numbers++
	} else if value.Type == bson.TypeString {
		f.texts++
	}
	f.keepExample(value)
	switch value.Type {
	case bson.TypeEmbeddedDocument:
		f.seeDocument(value.Document(), depth)
	case bson.TypeArray:
		items, _ := value.Array().Values() // The server has validated it.
		for _, item := range items {
			f.see(item, depth)
		}
	case bson.TypeInt32, bson.TypeInt64:
		f.kinds |= integer
	case bson.TypeDouble, bson.TypeDecimal128:
		f.kinds |= fraction
	case bson.TypeBoolean:
		f.kinds |= boolean
	case bson.TypeDateTime:
		f.kinds |= date
	case bson.TypeObjectID:
		f.kinds |= identifier
	case bson.TypeTimestamp, bson.TypeDBPointer:
		f.kinds |= object
	case bson.TypeBinary:
		switch subtype, _ := value.Binary(); subtype {
		case bson.TypeBinaryUUID:
			f.kinds |= identifier
		case bson.TypeBinaryVector:
			f.kinds |= vector
		default:
			f.kinds |= binary
		}
	case bson.TypeNull, bson.TypeUndefined, bson.TypeMinKey, bson.TypeMaxKey:
	default:
		f.kinds |= text
	}
}

// suggestion is the mapping of a field that is not a plain object, in YAML, with the reason if it is not obvious.
type suggestion struct {
	mapping, why string
	// fields is how many it counts as, towards the server's limit.
	fields int
}

var plainTypes = map[kinds]string{
	integer: "long", boolean: "boolean", date: "date", identifier: "keyword", binary: "binary",
}

// suggest returns a type that takes every value seen. It is zero for a plain object, and where nothing was seen.
func (f *field) suggest() suggestion {
	const stored = "{type: object, enabled: false}"
	switch k := f.kinds; {
	case f.place, k == object && f.geoJSON == f.objects && f.objects > 0 && !f.hasIndexedCoordinates():
		return f.suggestPlace()
	case f.asVector != (suggestion{}):
		return f.asVector
	case k&text != 0 && k&^(text|integer|fraction) == 0 && f.numbers >= 9*f.texts && f.texts > 0:
		return suggestion{"{type: double, ignore_malformed: true}", fmt.Sprintf("%d%% numbers; a text that is no number "+
			"is kept, but no query finds it", 100*f.numbers/(f.numbers+f.texts)), 1}
	case k&object != 0 && k != object:
		return suggestion{stored, "both objects and plain values, so kept but not searchable", 1}
	case len(f.children) > maxKeys:
		return suggestion{stored, "its keys look like data, so kept but not searchable", 1}
	case f.unmappable:
		return suggestion{stored, "blank keys or deep nesting, so kept but not searchable", 1}
	case k == 0, k == object:
		return suggestion{}
	case plainTypes[k] != "":
		return suggestion{"{type: " + plainTypes[k] + "}", "", 1}
	case k == integer|fraction:
		return suggestion{"{type: double}", "both integers and fractions", 1}
	case k&^(integer|fraction|vector) == 0:
		return suggestion{"{type: double}", "", 1}
	}
	words := suggestion{"{type: text, fields: {keyword: {type: keyword, ignore_above: 256}}}", "", 2}
	if f.kinds != text {
		words.why = "values of several types"
	}
	return words
}

// hasIndexedCoordinates reports whether queries name the pair inside a GeoJSON point, and not the point.
func (f *field) hasIndexedCoordinates() bool {
	pair := f.children["coordinates"]
	return pair != nil && pair.place
}

// suggestPlace ignores bad values only where they are to be expected, since that hides good ones too.
func (f *field) suggestPlace() suggestion {
	kind, geoJSON := "geo_point", f.children["type"] != nil
	if f.shape || geoJSON && len(f.children) > 2 { // geo_point refuses a point with more keys, such as an address
		kind = "geo_shape"
	}
	if f.checked && geoJSON && f.kinds == object {
		return suggestion{"{type: " + kind + "}", "has a geospatial index; a value that the server refuses, " +
			"such as a polygon with a repeated vertex, makes a dead letter", 1}
	}
	why := "has a geospatial index"
	if !f.place {
		why = "holds GeoJSON"
	}
	return suggestion{"{type: " + kind + ", ignore_malformed: true}", why + "; with ignore_malformed, " +
		"a value that the server refuses is skipped and no geo query finds its document: driftless check counts those", 1}
}

// walk calls visit with each field below this one that a query can name, and goes into those for which it says so.
func (f *field) walk(prefix string, visit func(path string, parent, f *field) (descend bool)) {
	for _, name := range f.names() {
		if child := f.children[name]; !strings.HasPrefix(name, "$") && visit(prefix+name, f, child) {
			child.walk(prefix+name+".", visit)
		}
	}
}

func (f *field) names() []string { return slices.Sorted(maps.Keys(f.children)) }

// count is the number of index fields that the children make.
func (f *field) count() (n int) {
	for _, child := range f.children {
		if s := child.suggest(); s.fields > 0 {
			n += s.fields
		} else if below := child.count(); below > 0 {
			n += 1 + below
		}
	}
	return n
}

// integers returns the paths that would be mapped as integers.
func (f *field) integers() (paths []string) {
	f.walk("", func(path string, _, child *field) bool {
		if child.kinds == integer {
			paths = append(paths, path)
		}
		return child.suggest().fields == 0
	})
	return paths
}
