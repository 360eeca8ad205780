package snapshot

import (
	"errors"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/mapping"
)

// Row is one source document and what the pipeline made of it.
type Row struct {
	ID bson.RawValue
	// Source is nil only when the filter failed on the document.
	Source bson.Raw
	// Shaped is nil when the pipeline dropped the document or has a Problem. Without a pipeline it is Source.
	Shaped bson.Raw
	// Problem says why MongoDB could not make one document of the source. It quotes no value.
	Problem string
}

// Wanted reports whether the row is meant to be in the target, which it is unless the pipeline dropped it.
func (r Row) Wanted() bool { return r.Shaped != nil || r.Problem != "" }

// Render returns the location and the body of a wanted row. The body is appended to the buffer, and points into it.
// An error is the reason of a dead letter, and comes with the location if there is one.
func (r Row) Render(m *mapping.Mapping, ns mapping.Namespace, buffer *[]byte) (mapping.Location, []byte, error) {
	if r.Source == nil {
		return mapping.Location{}, nil, errors.New(r.Problem)
	}
	location, err := m.Locate(ns, r.Source)
	if err != nil {
		return mapping.Location{}, nil, err
	}
	if r.Problem != "" {
		return location, nil, errors.New(r.Problem)
	}
	start := len(*buffer)
	grown, err := m.AppendBody(*buffer, r.Shaped)
	if err != nil || len(grown) == start {
		return location, nil, err
	}
	*buffer = grown
	return location, grown[start:len(grown):len(grown)], nil
}
