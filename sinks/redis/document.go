package redis

import (
	"bytes"
	"encoding/json"
	"errors"

	"github.com/driftless-sync/driftless/internal/jsondiff"
)

// hashFields returns a document as a hash holds it: strings without their quotes, and the rest as JSON text.
func hashFields(body []byte) (map[string][]byte, error) {
	var fields map[string]json.RawMessage
	if json.Unmarshal(body, &fields) != nil || fields == nil {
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

// decodeValue reads a key's or a hash field's text as JSON if it is an object or an array, and otherwise as a string.
func decodeValue(text []byte) any {
	if (bytes.HasPrefix(text, []byte("{")) || bytes.HasPrefix(text, []byte("["))) && json.Valid(text) {
		value, _ := jsondiff.Decode(text)
		return value
	}
	return string(text)
}

func decodeHash(hash map[string][]byte) any {
	fields := make(map[string]any, len(hash))
	for name, text := range hash {
		fields[name] = decodeValue(text)
	}
	return fields
}
