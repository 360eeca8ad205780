package redis

import (
	"bytes"
	"encoding/json"
	"errors"
	"slices"
)

// jsonFields returns the JSON text of each field of an object.
func jsonFields(object []byte) (map[string]json.RawMessage, bool) {
	var fields map[string]json.RawMessage
	err := json.Unmarshal(object, &fields)
	return fields, err == nil && fields != nil
}

// hashFields returns a document as a hash holds it: strings without their quotes, and the rest as JSON text.
func hashFields(body []byte) (map[string][]byte, error) {
	fields, ok := jsonFields(body)
	if !ok {
		return nil, errors.New("the document is not a JSON object, so it cannot be stored as a hash")
	}
	hash := make(map[string][]byte, len(fields))
	for name, value := range fields {
		switch {
		case value[0] != '"':
			hash[name] = value
		case bytes.IndexByte(value, '\\') < 0:
			hash[name] = value[1 : len(value)-1]
		default:
			var unquoted string
			if err := json.Unmarshal(value, &unquoted); err != nil {
				return nil, err
			}
			hash[name] = []byte(unquoted)
		}
	}
	return hash, nil
}

// differingFields returns the sorted, dotted paths at which two sets of fields differ.
func differingFields[V ~[]byte](a, b map[string]V) []string {
	var paths []string
	for name, value := range a {
		other, shared := b[name]
		if shared && bytes.Equal(value, other) {
			continue
		}
		inner := differingPaths(value, other)
		for _, path := range inner {
			paths = append(paths, name+"."+path)
		}
		if len(inner) == 0 {
			paths = append(paths, name)
		}
	}
	for name := range b {
		if _, shared := a[name]; !shared {
			paths = append(paths, name)
		}
	}
	slices.Sort(paths)
	return paths
}

// differingPaths is differingFields for two JSON objects. It returns nothing if either is something else.
func differingPaths(a, b []byte) []string {
	aFields, aIsObject := jsonFields(a)
	bFields, bIsObject := jsonFields(b)
	if !aIsObject || !bIsObject {
		return nil
	}
	return differingFields(aFields, bFields)
}
