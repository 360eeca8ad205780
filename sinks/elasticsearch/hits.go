package elasticsearch

import (
	"encoding/json"
	"errors"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/driftless-sync/driftless/sinks"
)

// hit is a stored document, in a reply to _mget or _search.
type hit struct {
	ID, Routing, Source string
	Version             sinks.Version
	Found               bool
	Error               *failure
	// Sort is the first value that a search sorted it by.
	Sort int64
}

// hitsReply is the reply to _mget or _search. With encoding/json, reading it would be most of the work of verify.
type hitsReply struct {
	shardReport
	// hits is nil if the reply has no list of them.
	hits []hit
}

func (r *hitsReply) parse(reply []byte) (err error) {
	if !gjson.ValidBytes(reply) {
		return errors.New("the reply is not JSON")
	}
	*r = hitsReply{}
	for key, value := range gjson.ParseBytes(reply).ForEach {
		switch key.Str {
		case "docs":
			r.hits, err = parseHits(value)
		case "hits":
			r.hits, err = parseHits(value.Get("hits"))
		default:
			err = json.Unmarshal([]byte("{"+key.Raw+":"+value.Raw+"}"), &r.shardReport)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func parseHits(list gjson.Result) ([]hit, error) {
	if !list.IsArray() {
		return nil, nil
	}
	hits := make([]hit, 0, fetchDocuments)
	for _, element := range list.ForEach {
		var h hit
		for key, value := range element.ForEach {
			switch key.Str {
			case "_id":
				h.ID = strings.Clone(value.Str) // or else an id that is remembered would keep the whole reply
			case "_routing":
				h.Routing = strings.Clone(value.Str)
			case "_source":
				h.Source = value.Raw
			case "_version":
				h.Version = sinks.Version(value.Int())
			case "found":
				h.Found = value.Bool()
			case "sort":
				h.Sort = value.Get("0").Int()
			case "error":
				refusal := new(failure)
				if err := json.Unmarshal([]byte(value.Raw), refusal); err != nil {
					return nil, err
				}
				h.Error = refusal
			}
		}
		hits = append(hits, h)
	}
	return hits, nil
}
