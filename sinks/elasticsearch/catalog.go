package elasticsearch

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/elastic/go-elasticsearch/v8/esapi"
)

const (
	// format numbers everything that this package stores.
	format    = 1
	markerKey = "driftless"
	catalogID = "catalog"
)

// marker stands in an index's _meta and shows that the index is ours. The control index has no owner.
type marker struct {
	Format     int    `json:"format"`
	Deployment string `json:"deployment"`
	Owner      string `json:"owner,omitempty"`
	Generation int64  `json:"generation,omitempty"`
	Name       string `json:"name,omitempty"`
}

// catalog is the document that lists the generations which may be written.
type catalog struct {
	// Highest never falls, so that a swept generation's number is not used again.
	Highest     int64            `json:"highest"`
	Generations map[int64]*entry `json:"generations"`

	stamp stamp
}

// entry is one generation in the catalog.
type entry struct {
	Owner string `json:"owner"`
	// Indexes is by public name, and only grows. An index is listed before anything is written to it.
	Indexes map[string]*record `json:"indexes"`
	// Sealed means that publishing has begun, so no index may be parked any more.
	Sealed bool `json:"sealed,omitempty"`
	// Tuned names every dynamic setting of the mapping that an index may have, so that a removed one can be reset.
	Tuned []string `json:"tuned,omitempty"`
}

// record is one physical index in the catalog.
type record struct {
	UUID string `json:"uuid"`
	// Aliases are those that index templates gave the index. They are kept off it until it is published.
	Aliases map[string]aliasProperties `json:"aliases,omitempty"`
	// Parked holds the proper values of the settings that are turned down for the copy; nil stands for the default.
	Parked settings `json:"parked,omitempty"`
}

// stamp is the revision of a control document. The zero stamp means that there is no document.
type stamp struct {
	SeqNo       int `json:"_seq_no"`
	PrimaryTerm int `json:"_primary_term"`
}

func (s *Sink) readCatalog(ctx context.Context) (*catalog, error) {
	c := &catalog{Generations: map[int64]*entry{}}
	var err error
	c.stamp, err = s.readDocument(ctx, catalogID, c)
	return c, err
}

// writeCatalog fails with errOvertaken if the catalog changed since c was read.
func (w *writer) writeCatalog(ctx context.Context, c *catalog) (err error) {
	c.stamp, err = w.writeDocument(ctx, catalogID, c, c.stamp)
	return err
}

// readDocument leaves into alone if the document or the control index does not exist.
func (s *Sink) readDocument(ctx context.Context, id string, into any) (stamp, error) {
	var reply struct {
		stamp
		Source json.RawMessage `json:"_source"`
	}
	what := "read " + s.names.control() + "/" + id
	for attempt := 1; ; attempt++ {
		err := s.call(ctx, what, esapi.GetRequest{Index: s.names.control(), DocumentID: id}, &reply)
		if err == nil {
			break
		}
		if k := kindOf(err); k == kindAbsent || k == kindGone {
			return stamp{}, nil
		}
		// A control index that another partition has just created takes a moment to start.
		if f, ok := errors.AsType[*failure](err); !ok || !f.isStarting() || attempt == maxAttempts {
			return stamp{}, err
		}
		if err := pause(ctx, 50*time.Millisecond); err != nil {
			return stamp{}, err
		}
	}
	if err := json.Unmarshal(reply.Source, into); err != nil {
		return stamp{}, fmt.Errorf("cannot %s, which may be of a newer Driftless: %w", what, err)
	}
	return reply.stamp, nil
}

func (f *failure) isStarting() bool {
	return f.Type == "no_shard_available_action_exception" ||
		f.status == http.StatusNotFound && f.Type == "illegal_index_shard_state_exception"
}

// writeDocument is a fenced compare-and-set. It fails with errOvertaken if the document is no longer at previous.
func (w *writer) writeDocument(ctx context.Context, id string, document any, previous stamp) (stamp, error) {
	control := w.sink.names.control()
	request := esapi.IndexRequest{Index: w.term.alias(control), DocumentID: id, Body: jsonBody(document)}
	if previous == (stamp{}) {
		request.OpType = "create"
	} else {
		request.IfSeqNo, request.IfPrimaryTerm = &previous.SeqNo, &previous.PrimaryTerm
	}
	var next stamp
	err := w.sink.call(ctx, "write "+control+"/"+id, request, &next)
	if kindOf(err) == kindConflict {
		return next, errOvertaken
	}
	return next, fencedIfGone(err)
}
