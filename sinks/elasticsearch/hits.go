package elasticsearch

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/go-faster/jx"

	"github.com/driftless-sync/driftless/sinks"
)

// hit is a stored document, in a reply to _mget or _search.
type hit struct {
	ID, Routing string
	// Source points into the reply.
	Source  []byte
	Version sinks.Version
	Found   bool
	Error   *failure
	// Sort is the number that a search sorted it by.
	Sort int64
}

// hitsReply is the reply to _mget or _search. It is read in one pass, or else that would be most of the work of verify.
type hitsReply struct {
	shardReport
	// hits is nil if the reply has no list of them.
	hits []hit
}

func (r *hitsReply) parse(reply []byte) error {
	*r = hitsReply{}
	d := jx.DecodeBytes(reply)
	if err := d.ObjBytes(r.readField); err != nil {
		return fmt.Errorf("the reply is not a list of documents: %w", err)
	}
	if !errors.Is(d.Skip(), io.EOF) {
		return errors.New("the reply is not JSON")
	}
	return nil
}

func (r *hitsReply) readField(d *jx.Decoder, name []byte) error {
	switch name := string(name); {
	case name == "_shards":
		return unmarshalNext(d, &r.Shards)
	case name == "hits" && d.Next() == jx.Object:
		return d.ObjBytes(r.readField)
	case name == "hits", name == "docs":
		r.hits = make([]hit, 0, fetchDocuments)
		return d.Arr(func(d *jx.Decoder) error {
			r.hits = append(r.hits, hit{})
			return d.ObjBytes(r.hits[len(r.hits)-1].readField)
		})
	}
	return d.Skip()
}

func (h *hit) readField(d *jx.Decoder, name []byte) (err error) {
	switch string(name) {
	case "_id":
		h.ID, err = d.Str()
	case "_routing":
		h.Routing, err = d.Str()
	case "_source":
		h.Source, err = d.Raw()
	case "_version":
		var version int64
		version, err = d.Int64()
		h.Version = sinks.Version(version)
	case "found":
		h.Found, err = d.Bool()
	case "sort":
		err = d.Arr(func(d *jx.Decoder) (err error) { h.Sort, err = d.Int64(); return err })
	case "error":
		err = unmarshalNext(d, &h.Error)
	default:
		err = d.Skip()
	}
	return err
}

func unmarshalNext(d *jx.Decoder, into any) error {
	text, err := d.Raw()
	if err != nil {
		return err
	}
	return json.Unmarshal(text, into)
}
