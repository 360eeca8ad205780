package mapping

import (
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// orderField holds a joined document's place in a shuffled order, for the length of one sort.
const orderField = "__driftless_order"

// Shuffled returns the mapping with a pipeline that settles every order which MongoDB leaves open: that of joined
// documents, of ties in a $sort, of groups and of sets. Each seed settles them in another way, and reverse turns them
// round. Whatever it yields, the mapping itself may yield too. It is nil if the pipeline leaves no order open.
//
// Reading a document in several such orders shows which parts of its body follow the order, whatever the later stages
// make of the joined documents.
func (m *Mapping) Shuffled(seed int64, reverse bool) *Mapping {
	s := shuffler{seed: seed, direction: 1}
	if reverse {
		s.direction = -1
	}
	shuffled := *m
	shuffled.def.Pipeline = nil
	for _, stage := range m.def.Pipeline {
		for _, rewritten := range s.stage(asValue(stage)) {
			raw, _ := bson.Marshal(rewritten) // it holds only what Compile has validated
			shuffled.def.Pipeline = append(shuffled.def.Pipeline, raw)
		}
	}
	if !s.changed {
		return nil
	}
	return &shuffled
}

type shuffler struct {
	seed      int64
	direction int32
	changed   bool
}

func field(name string, value any) bson.D { return bson.D{{Key: name, Value: value}} }

// stage returns the stages that take the place of one.
func (s *shuffler) stage(stage bson.RawValue) []bson.D {
	name, argument := first(stage)
	switch name {
	case "$match":
		return []bson.D{field(name, argument)}
	case "$lookup":
		return []bson.D{field(name, s.lookup(argument))}
	case "$sort":
		var keys bson.D
		for key, direction := range members(argument) {
			keys = append(keys, bson.E{Key: key, Value: direction})
		}
		return s.sort(keys)
	}
	stages := []bson.D{field(name, s.expression(argument))}
	accumulators := child(argument, "output")
	if name == "$group" {
		accumulators = argument
	}
	for output, accumulator := range members(accumulators) {
		if child(accumulator, "$addToSet").Type != 0 {
			stages = append(stages, field("$set", field(output, s.sortSet("$"+output))))
		}
	}
	switch name {
	case "$group":
		return append(stages, s.sort(nil)...)
	case "$sortByCount":
		return append(stages, s.sort(field("count", -1))...)
	}
	return stages
}

func (s *shuffler) lookup(lookup bson.RawValue) (rewritten bson.D) {
	for name, value := range members(lookup) {
		if name != "pipeline" {
			rewritten = append(rewritten, bson.E{Key: name, Value: s.expression(value)})
		}
	}
	var stages []bson.D
	for _, stage := range items(child(lookup, "pipeline")) {
		stages = append(stages, s.stage(stage)...)
	}
	// A $match at the start must stay there to use an index.
	at := 0
	for at < len(stages) && stages[at][0].Key == "$match" {
		at++
	}
	return append(rewritten, bson.E{Key: "pipeline", Value: slices.Insert(stages, at, s.sort(nil)...)})
}

// sort orders by the keys, and ties by a hash of the document. An _id would not do: an earlier stage may remove it.
func (s *shuffler) sort(keys bson.D) []bson.D {
	s.changed = true
	hash := field("$toHashedIndexKey", bson.D{{Key: "seed", Value: s.seed}, {Key: "document", Value: "$$ROOT"}})
	return []bson.D{
		field("$set", field(orderField, hash)),
		field("$sort", append(keys, bson.E{Key: orderField, Value: s.direction})),
		field("$unset", orderField),
	}
}

func (s *shuffler) sortSet(set any) bson.D {
	s.changed = true
	return field("$sortArray", bson.D{{Key: "input", Value: set}, {Key: "sortBy", Value: s.direction}})
}

func (s *shuffler) expression(expression bson.RawValue) any {
	operator, _ := first(expression)
	if !isContainer(expression.Type) || isLiteral(operator) {
		return expression
	}
	fields, list := bson.D{}, bson.A{}
	for name, value := range members(expression) {
		inner := s.expression(value)
		fields, list = append(fields, bson.E{Key: name, Value: inner}), append(list, inner)
	}
	switch {
	case expression.Type == bson.TypeArray:
		return list
	case operator == "$setUnion", operator == "$setIntersection", operator == "$setDifference":
		return s.sortSet(fields)
	}
	return fields
}
