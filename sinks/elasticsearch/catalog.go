package elasticsearch

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/elastic/go-elasticsearch/v8/esapi"

	"github.com/driftless-sync/driftless/internal/retry"
)

const (
	// format numbers everything that this package stores.
	format    = 1
	markerKey = "driftless"
	catalogID = "catalog"
	startWait = 5 * time.Second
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

// writeCatalog fails with retry.ErrOvertaken if the catalog changed since c was read.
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
	request := esapi.GetRequest{Index: s.names.control(), DocumentID: id}
	err := s.call(ctx, what, request, &reply)
	// A control index that another partition has just created takes a moment to start.
	for pace, began := retry.NewBackoff(startWait/10), time.Now(); isStarting(err) && time.Since(began) < startWait; {
		if err = pace.Wait(ctx); err == nil {
			err = s.call(ctx, what, request, &reply)
		}
	}
	if k := kindOf(err); k == kindAbsent || k == kindGone {
		return stamp{}, nil
	} else if err != nil {
		return stamp{}, err
	}
	if err := json.Unmarshal(reply.Source, into); err != nil {
		return stamp{}, fmt.Errorf("cannot %s, which may be of a newer Driftless: %w", what, err)
	}
	return reply.stamp, nil
}

// writeDocument is a fenced compare-and-set. It fails with retry.ErrOvertaken if the document is no longer at previous.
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
		return next, retry.ErrOvertaken
	}
	return next, fencedIfGone(err)
}
