package snapshot

import (
	"context"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/mapping"
)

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
