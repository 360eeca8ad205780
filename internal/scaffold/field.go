package scaffold

import (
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
	elements, _ := document.Elements() // The server has validated it.
	for _, element := range elements {
		if path, ok := pathOf(element.Key(), depth); !ok {
			f.unmappable = true
		} else if len(f.children) <= maxKeys {
			f.at(path).see(element.Value(), depth+len(path))
		}
	}
}

// pathOf splits a key at its dots, as a search server does. ok is false if an index cannot have it at that depth.
func pathOf(key string, depth int) (path []string, ok bool) {
	path = strings.Split(strings.ToValidUTF8(key, "\uFFFD"), ".")
	return path, depth+len(path) <= maxDepth && !slices.ContainsFunc(path, isBlank)
}

func isBlank(name string) bool { return strings.TrimSpace(name) == "" }

func (f *field) see(value bson.RawValue, depth int) {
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
	case f.place:
		return f.suggestPlace()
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
	return suggestion{"{type: " + kind + ", ignore_malformed: true}", "has a geospatial index; with ignore_malformed, " +
		"a value that the server refuses is skipped and no geo query finds its document: driftless check counts those", 1}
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

// integers returns the paths that would be mapped as integers, and that a query can name.
func (f *field) integers(prefix string) (paths []string) {
	for _, name := range f.names() {
		switch child := f.children[name]; {
		case strings.HasPrefix(name, "$"):
		case child.kinds == integer:
			paths = append(paths, prefix+name)
		case child.suggest().fields == 0:
			paths = append(paths, child.integers(prefix+name+".")...)
		}
	}
	return paths
}
