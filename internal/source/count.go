package source

import (
	"context"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/mapping"
)

// CountOutput returns how many documents come out of some stages.
func (s *Source) CountOutput(ctx context.Context, ns mapping.Namespace, stages ...bson.Raw) (int64, error) {
	collection := s.Client.Database(ns.DB).Collection(ns.Collection)
	cursor, err := collection.Aggregate(ctx, append(slices.Clip(stages), Stage("$count", "n")))
	var counts []struct{ N int64 }
	if err == nil {
		err = cursor.All(ctx, &counts)
	}
	if err != nil || len(counts) == 0 {
		return 0, err
	}
	return counts[0].N, nil
}

// Stage spells one of an aggregation, whose argument is BSON or a plain value.
func Stage(name string, argument any) bson.Raw {
	stage, err := bson.Marshal(bson.D{{Key: name, Value: argument}})
	if err != nil {
		panic(err)
	}
	return stage
}

// Stages is a definition's filter and pipeline.
func Stages(definition mapping.Definition) []bson.Raw {
	if len(definition.Filter) == 0 {
		return definition.Pipeline
	}
	return append([]bson.Raw{Stage("$match", definition.Filter)}, definition.Pipeline...)
}
