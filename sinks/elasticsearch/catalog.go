package elasticsearch

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/elastic/go-elasticsearch/v8/esapi"

	"github.com/driftless-sync/driftless/internal/retry"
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
	Highest     int64                      `json:"highest"`
	Generations map[int64]*generationEntry `json:"generations"`

	sequence sequence
	// onlyOwner, if set, says that the entries of all other owners are shared with other catalogs, and must not change.
	onlyOwner string
}

// cloneFor returns a catalog in which one owner's entries can be changed.
func (c *catalog) cloneFor(owner string) *catalog {
	clone := &catalog{c.Highest, maps.Clone(c.Generations), c.sequence, owner}
	clone.copyEntries(c, owner)
	return clone
}

// copyEntries replaces an owner's entries by copies of those in another catalog.
func (c *catalog) copyEntries(from *catalog, owner string) {
	maps.DeleteFunc(c.Generations, func(_ int64, e *generationEntry) bool { return e.Owner == owner })
	for number, e := range from.Generations {
		if e.Owner == owner {
			own := &generationEntry{e.Owner, map[string]*indexEntry{}, e.Sealed, slices.Clone(e.Tuned)}
			for public, r := range e.Indexes {
				own.Indexes[public] = new(*r)
				own.Indexes[public].Aliases, own.Indexes[public].Parked = maps.Clone(r.Aliases), maps.Clone(r.Parked)
			}
			c.Generations[number] = own
		}
	}
}

// generationEntry is one generation in the catalog.
type generationEntry struct {
	Owner string `json:"owner"`
	// Indexes is by public name. An index is listed before anything is written to it.
	Indexes map[string]*indexEntry `json:"indexes"`
	// Sealed means that publishing has begun, so no index may get its copy settings any more.
	Sealed bool `json:"sealed,omitempty"`
	// Tuned names every dynamic setting of the mapping that an index may have, so that a removed one can be reset.
	Tuned []string `json:"tuned,omitempty"`
}

// indexEntry is one physical index in the catalog.
type indexEntry struct {
	UUID string `json:"uuid"`
	// Histories holds the history UUID of each shard. It changes when the shard starts again empty or from an old copy.
	// It is noted before the first write; for an index of an earlier release, before the next.
	Histories []string `json:"histories,omitempty"`
	// Aliases are those that index templates gave the index. They are kept off it until it is published.
	Aliases map[string]aliasProperties `json:"aliases,omitempty"`
	// Parked holds the proper values of the settings that are turned down for the copy; nil stands for the default.
	Parked settings `json:"parked,omitempty"`
	// Deleted says that the index is known to be gone. Unless it is Forgotten too, the next write makes another.
	Deleted   bool `json:"deleted,omitempty"`
	Forgotten bool `json:"forgotten,omitempty"`
}

// lists reports whether the generation should have an index for a public name.
func (e *generationEntry) lists(public string) bool {
	return e.Indexes[public] != nil && !e.Indexes[public].Deleted
}

func (e *generationEntry) countListed() (count int) {
	for public := range e.Indexes {
		if e.lists(public) {
			count++
		}
	}
	return count
}

// sequence identifies one write of a control document. The zero sequence means that there is no document.
type sequence struct {
	SeqNo       int `json:"_seq_no"`
	PrimaryTerm int `json:"_primary_term"`
}

func (s *Sink) readCatalog(ctx context.Context) (*catalog, error) {
	c := &catalog{Generations: map[int64]*generationEntry{}}
	var err error
	c.sequence, err = s.readDocument(ctx, catalogID, c)
	return c, err
}

// readCatalog fetches only the sequence, unless another partition has changed the catalog.
func (w *writer) readCatalog(ctx context.Context, owner string) (*catalog, error) {
	w.catalogRequests.turn.Lock()
	defer w.catalogRequests.turn.Unlock()
	at, err := w.sink.readDocument(ctx, catalogID, nil)
	if err != nil {
		return nil, err
	}
	if w.lastCatalog == nil || w.lastCatalog.sequence != at {
		c, err := w.sink.readCatalog(ctx)
		if err != nil {
			return nil, err
		}
		w.lastCatalog = c
	}
	return w.lastCatalog.cloneFor(owner), nil
}

// writeCatalog stores the entries of c's owner. It fails with retry.ErrOvertaken if since c was read another writer has
// changed the catalog, or this one has changed those entries.
func (w *writer) writeCatalog(ctx context.Context, c *catalog) error {
	return w.catalogRequests.send(c, func(changed []*catalog) error {
		merged := &catalog{Highest: w.lastCatalog.Highest, Generations: maps.Clone(w.lastCatalog.Generations)}
		var premises []premise[sequence]
		for _, c := range changed {
			premises = append(premises, premise[sequence]{c.sequence, []string{c.onlyOwner}})
			merged.Highest = max(merged.Highest, c.Highest)
			merged.copyEntries(c, c.onlyOwner)
		}
		return w.catalogRevisions.compareAndSet(premises, func(from sequence) (_ sequence, err error) {
			if from != w.lastCatalog.sequence {
				return from, retry.ErrOvertaken
			}
			if merged.sequence, err = w.writeDocument(ctx, catalogID, merged, from); err == nil {
				w.lastCatalog = merged
				for _, c := range changed {
					c.sequence = merged.sequence
				}
			}
			return merged.sequence, err
		})
	})
}

// readDocument leaves into alone if the document or the control index does not exist. It may be nil.
func (s *Sink) readDocument(ctx context.Context, id string, into any) (sequence, error) {
	var reply struct {
		sequence
		Source json.RawMessage `json:"_source"`
	}
	what := "read " + s.names.control() + "/" + id
	request := esapi.GetRequest{Index: s.names.control(), DocumentID: id, Source: []string{fmt.Sprint(into != nil)}}
	err := s.call(ctx, what, request, &reply)
	if isAbsent(err) || kindOf(err) == kindGone {
		return sequence{}, nil
	} else if err != nil || into == nil {
		return reply.sequence, err
	}
	if err := json.Unmarshal(reply.Source, into); err != nil {
		return sequence{}, fmt.Errorf("cannot %s, which may be of a newer Driftless: %w", what, err)
	}
	return reply.sequence, nil
}

// writeDocument is a fenced compare-and-set. It fails with retry.ErrOvertaken if the document is no longer at previous,
// which may be because a copy of this very request has landed.
func (w *writer) writeDocument(ctx context.Context, id string, document any, previous sequence) (sequence, error) {
	control := w.sink.names.control()
	request := esapi.IndexRequest{Index: w.term.alias(control), DocumentID: id, Body: jsonBody(document)}
	if previous == (sequence{}) {
		request.OpType = "create"
	} else {
		request.IfSeqNo, request.IfPrimaryTerm = &previous.SeqNo, &previous.PrimaryTerm
	}
	var next sequence
	err := w.sink.call(ctx, "write "+control+"/"+id, request, &next)
	if kindOf(err) == kindConflict {
		return next, retry.ErrOvertaken
	}
	return next, fencedIfGone(err)
}
