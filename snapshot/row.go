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

// Render returns the first location and the body of a wanted row. The body is appended to the buffer, and points into
// it. An error is the reason of a dead letter, and comes with the location if there is one.
func (r Row) Render(m *mapping.Mapping, ns mapping.Namespace, buffer *[]byte) (mapping.Location, []byte, error) {
	out, err := r.Output(m, ns, buffer, nil)
	return append(out.Locations, mapping.Location{})[0], out.Body, err
}

// Output is what a row puts into a sink.
type Output struct {
	// Locations has one entry, unless the key has each.
	Locations []mapping.Location
	// Body lacks the vectors of a mapping that embeds.
	Body []byte
	// ExpiresAt is in Unix milliseconds, or 0 for never.
	ExpiresAt int64
}

// Output is Render for any mapping. It may put the locations into room.
func (r Row) Output(
	m *mapping.Mapping, ns mapping.Namespace, buffer *[]byte, room []mapping.Location,
) (out Output, err error) {
	if r.Source == nil {
		return out, errors.New(r.Problem)
	}
	if out.Locations, err = m.AppendLocations(room[:0], ns, r.Source); len(out.Locations) == 0 {
		return out, err
	}
	if r.Problem != "" {
		return out, errors.New(r.Problem)
	}
	if out.ExpiresAt, err = m.ExpiresAt(r.Shaped); err != nil {
		return out, err
	}
	start := len(*buffer)
	grown, err := m.AppendContent(*buffer, ns, r.Shaped)
	if len(grown) > start {
		*buffer, out.Body = grown, grown[start:len(grown):len(grown)]
	}
	return out, err
}
