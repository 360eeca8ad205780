package snapshot

import (
	"context"
	"errors"
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/mongoerr"
	"github.com/driftless-sync/driftless/mapping"
)

const (
	maxKeysPerRead     = 2000
	maxKeyBytesPerRead = 4 << 20
	// fewKeys are so few that reading them twice costs less than a round trip.
	fewKeys = 16
)

// Keys reads the documents with these ids, and calls visit with pages that together ask for each id once.
func (r *Reader) Keys(ctx context.Context, q Query, ids []bson.RawValue, visit func(Page) error) error {
	if page, err := r.readOutputs(ctx, q, ids); err != nil {
		return err
	} else if page != nil {
		return visit(*page)
	}
	for len(ids) > 0 {
		count, size := 0, 0
		for count < len(ids) && count < maxKeysPerRead && size < maxKeyBytesPerRead {
			size += len(ids[count].Value)
			count++
		}
		if err := r.bisect(ctx, q, ids[:count], visit); err != nil {
			return err
		}
		ids = ids[count:]
	}
	return nil
}

// readOutputs reads a few documents through their pipeline in one command, where the output tells the location. Only if
// each gives exactly one row is there a page. The other cases are left to the read that can tell them apart.
func (r *Reader) readOutputs(ctx context.Context, q Query, ids []bson.RawValue) (*Page, error) {
	m := q.Mapping
	if !q.SourceForLocation || len(ids) == 0 || len(ids) > fewKeys || len(m.Definition().Pipeline) == 0 ||
		!m.KeepsID() || m.NeedsPreImage() {
		return nil, nil
	}
	stages := q.stages(mapping.OneOf("_id", ids), q.Partition.condition())
	outputs, at, err := r.fetch(ctx, q, q.aggregate(stages), q.concern("snapshot"))
	if _, ofDocument := documentProblem(err); err != nil && !ofDocument && !mongoerr.RefusesSnapshots(err) {
		return nil, err
	}
	page, distinct := &Page{At: at, Asked: ids}, map[string]bool{}
	for _, output := range outputs {
		row := Row{ID: output.Lookup("_id"), Source: output, Shaped: output}
		page.Rows, distinct[mapping.Identity(row.ID)] = append(page.Rows, row), true
	}
	if at.IsZero() || len(outputs) != len(ids) || len(distinct) != len(ids) {
		return nil, nil
	}
	return page, nil
}

// stages runs the documents that meet the conditions through the mapping's filter and pipeline.
func (q Query) stages(conditions ...bson.D) (stages bson.A) {
	definition := q.Mapping.Definition()
	for _, condition := range conditions {
		if len(condition) > 0 {
			stages = append(stages, bson.D{{Key: "$match", Value: condition}})
		}
	}
	if len(definition.Filter) > 0 {
		stages = append(stages, bson.D{{Key: "$match", Value: definition.Filter}})
	}
	for _, stage := range definition.Pipeline {
		stages = append(stages, stage)
	}
	return stages
}

// bisect halves a read until it fits a reply and each document that fails is read by itself.
func (r *Reader) bisect(ctx context.Context, q Query, ids []bson.RawValue, visit func(Page) error) error {
	page, err := r.read(ctx, q, mapping.OneOf("_id", ids))
	problem, splittable := documentProblem(err)
	switch {
	case splittable && len(ids) > 1:
		if err := r.bisect(ctx, q, ids[:len(ids)/2], visit); err != nil {
			return err
		}
		return r.bisect(ctx, q, ids[len(ids)/2:], visit)
	case splittable:
		if err := r.Vet(ctx, q); err != nil {
			return err
		}
		// Unless only the pipeline failed, there is no row and no time from the server.
		if len(page.Rows) == 0 {
			page = Page{At: q.NotBefore, Rows: []Row{{ID: ids[0]}}}
		}
		page.Rows[0].Shaped, page.Rows[0].Problem = nil, problem
	case err != nil:
		return err
	}
	page.Asked = ids
	return visit(page)
}

// documentProblem returns the reason for a dead letter, if single documents of a read may have caused its error.
func documentProblem(err error) (string, bool) {
	if errors.Is(err, errTooLarge) {
		return "the pipeline yields more than 16 MB for this document", true
	}
	if name, ok := mongoerr.EvaluationFault(err); ok {
		return "MongoDB could not evaluate the filter or pipeline for this document: " + name, true
	}
	return "", false
}

// Vet fails with ErrRejected if MongoDB refuses the mapping's filter or pipeline before it has seen a document.
func (r *Reader) Vet(ctx context.Context, q Query) error {
	_, _, err := r.fetch(ctx, q, q.aggregate(q.stages(mapping.OneOf("_id", nil))), q.concern("majority"))
	if _, rejected := mongoerr.EvaluationFault(err); rejected {
		return fmt.Errorf("%w: %w", ErrRejected, errors.Unwrap(err))
	}
	return err
}

// read finds the documents that match, then runs their pipeline at the same cluster time. Every page comes from it.
// If only the pipeline fails, the page comes back beside the error.
func (r *Reader) read(ctx context.Context, q Query, selector bson.D, bounds ...bson.E) (Page, error) {
	page, err := r.readAt(ctx, q, "snapshot", selector, bounds)
	if mongoerr.RefusesSnapshots(err) {
		// The rows may then be newer than their time, which is safe: each later change has an event of its own.
		return r.readAt(ctx, q, "majority", selector, bounds)
	}
	return page, err
}

func (r *Reader) readAt(ctx context.Context, q Query, level string, selector bson.D, bounds []bson.E) (Page, error) {
	definition := q.Mapping.Definition()
	var filter bson.D
	if len(definition.Filter) > 0 {
		filter = bson.D{{Key: "$and", Value: bson.A{definition.Filter}}}
	}
	command := append(append(q.find(selector, q.Partition.condition(), filter), hintID, allInFirstBatch), bounds...)
	concern := q.concern(level)
	docs, at, err := r.fetch(ctx, q, command, concern)
	if err != nil {
		return Page{}, err
	}
	if at.IsZero() {
		at = q.NotBefore
	} else {
		concern = bson.D{{Key: "level", Value: level}, {Key: "atClusterTime", Value: at}}
	}
	page := Page{At: at, Rows: make([]Row, len(docs))}
	for i, doc := range docs {
		page.Rows[i] = Row{ID: doc.Lookup("_id"), Source: doc, Shaped: doc}
	}
	if len(definition.Pipeline) > 0 && len(docs) > 0 {
		err = r.runPipeline(ctx, q, page.Rows, concern)
	}
	return page, err
}

// runPipeline runs the mapping's pipeline over the rows' sources, and gives each row its output.
func (r *Reader) runPipeline(ctx context.Context, q Query, rows []Row, concern bson.D) error {
	ids := make([]bson.RawValue, len(rows))
	byIdentity := make(map[string]*Row, len(rows))
	for i := range rows {
		rows[i].Shaped = nil
		ids[i] = rows[i].ID
		byIdentity[mapping.Identity(ids[i])] = &rows[i]
	}
	stages := bson.A{bson.D{{Key: "$match", Value: mapping.OneOf("_id", ids)}}}
	outputs, _, err := r.fetch(ctx, q, q.aggregate(append(stages, q.pipelineWithSourceID()...)), concern)
	if err != nil {
		return err
	}
	for _, output := range outputs {
		row := byIdentity[mapping.Identity(output.Lookup("_id"))]
		switch {
		case row == nil || row.Problem != "":
		case row.Shaped != nil:
			row.Shaped, row.Problem = nil, "the pipeline yields several rows for this document; it may yield one at most"
		case q.Mapping.KeepsID():
			row.Shaped = output
		default:
			row.Shaped = output.Lookup("row").Value
		}
	}
	return nil
}

// pipelineWithSourceID is the mapping's pipeline in a form whose outputs have their source's _id. A pipeline that may
// change _id runs inside a $lookup of each source in its own collection, which is slower but keeps that _id.
func (q Query) pipelineWithSourceID() bson.A {
	var stages bson.A
	for _, stage := range q.Mapping.Definition().Pipeline {
		stages = append(stages, stage)
	}
	if q.Mapping.KeepsID() {
		return stages
	}
	return bson.A{
		bson.D{{Key: "$project", Value: byID}},
		bson.D{{Key: "$lookup", Value: bson.D{
			{Key: "from", Value: q.Namespace.Collection},
			{Key: "localField", Value: "_id"},
			{Key: "foreignField", Value: "_id"},
			{Key: "pipeline", Value: stages},
			{Key: "as", Value: "row"},
		}}},
		bson.D{{Key: "$unwind", Value: "$row"}},
	}
}

func (q Query) aggregate(stages bson.A) bson.D {
	return bson.D{
		{Key: "aggregate", Value: q.Namespace.Collection},
		{Key: "pipeline", Value: stages},
		{Key: "cursor", Value: bson.D{allInFirstBatch}},
	}
}
