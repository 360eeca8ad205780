package mapping

import (
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// OneOf returns a query for the documents whose field at the dotted path equals one of the values, each taken
// literally: a regex or {$ne: null} matches only itself. As in any query, null also matches a missing field.
func OneOf(path string, values []bson.RawValue) bson.D { return anyOf(literalClauses(path, values)) }

// literalClauses returns one or more queries: an $in, and one for each value that $in would refuse or interpret.
func literalClauses(path string, values []bson.RawValue) (clauses []bson.D) {
	plain := make(bson.A, 0, len(values))
	for _, v := range values {
		switch name, _ := first(v); {
		case v.Type == 0:
			plain = append(plain, nil)
		case v.Type == bson.TypeUndefined:
			clauses = append(clauses, where(path, "$type", "undefined"))
		case v.Type == bson.TypeRegex || strings.HasPrefix(name, "$"):
			clauses = append(clauses, where(path, "$eq", v))
		default:
			plain = append(plain, v)
		}
	}
	if len(plain) > 0 || len(clauses) == 0 {
		clauses = append(clauses, where(path, "$in", plain))
	}
	return clauses
}

func where(path, operator string, argument any) bson.D {
	return bson.D{{Key: path, Value: bson.D{{Key: operator, Value: argument}}}}
}

// anyOf joins one or more queries.
func anyOf(clauses []bson.D) bson.D { return combine("$or", clauses) }

// allOf joins any number of queries.
func allOf(clauses []bson.D) bson.D { return combine("$and", clauses) }

func combine(operator string, clauses []bson.D) bson.D {
	switch len(clauses) {
	case 0:
		return bson.D{}
	case 1:
		return clauses[0]
	}
	return bson.D{{Key: operator, Value: clauses}}
}
