package mapping

import (
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"
)

const (
	whyTime = "changes with time, and no change event would tell: store the outcome in a field, " +
		"or compare dates when you search"
	whyRandom = "gives another answer each time, so the copy could never be right: store a random value in each " +
		"document and use that field"
	whyScript = "runs JavaScript, which may depend on more than the data: write it with $expr and aggregation operators"
	whyNear   = "orders documents by distance and needs an index of its own: use $geoWithin"
	whySearch = "depends on a search or an index, not only on the document: use $regex, or search in the target"
)

// nondeterministic holds the operators and variables whose result depends on more than the documents, and why.
var nondeterministic = map[string]string{
	"$$NOW": whyTime, "$$CLUSTER_TIME": whyTime, "$currentDate": whyTime,
	"$$USER_ROLES": "depends on who reads, not on the data: name the roles as literal values",
	"$rand":        whyRandom, "$sampleRate": whyRandom, "$sample": whyRandom,
	"$createUUID": whyRandom, "$createObjectId": whyRandom,
	"$where": whyScript, "$function": whyScript, "$accumulator": whyScript,
	"$near": whyNear, "$nearSphere": whyNear, "$geoNear": whyNear,
	"$text": whySearch, "$meta": whySearch, "$$SEARCH_META": whySearch,
	"$search": whySearch, "$vectorSearch": whySearch,
}

var (
	// documentStages work on each document alone.
	documentStages = strings.Fields(
		"$match $project $set $addFields $unset $replaceRoot $replaceWith $lookup $unwind $redact")
	// combiningStages work across documents. Inside a $lookup those are the joined documents of one parent.
	combiningStages = strings.Fields(
		"$sort $limit $skip $group $count $sortByCount $bucket $bucketAuto $setWindowFields $fill $densify")
	fieldOperators = strings.Fields("$eq $ne $gt $gte $lt $lte $in $nin $exists $type $regex $options $mod $all " +
		"$size $elemMatch $not $bitsAllClear $bitsAllSet $bitsAnyClear $bitsAnySet $geoWithin $geoIntersects $within " +
		"$maxDistance $minDistance")
)

var stageHints = map[string]string{
	"$graphLookup": "follows links that cannot be traced back from a change: write one $lookup for each level",
	"$unionWith":   "adds documents of another collection: list that one under collection, or give it a $lookup",
	"$facet":       "combines documents: compute the fields with $set, or with one $lookup each",
	"$out":         "writes to MongoDB: remove it, since the rows go to the sink",
	"$merge":       "writes to MongoDB: remove it, since the rows go to the sink",
}

// vetter walks a filter or a pipeline. It knows which parts are operators and which are data.
type vetter struct {
	field    string
	problems *problemList
}

func (v vetter) refuse(format string, args ...any) { v.problems.add(v.field, format, args...) }

// checkDeterministic refuses an operator or a variable that is not, and then returns false.
func (v vetter) checkDeterministic(name string) bool {
	why, found := nondeterministic[name]
	if found {
		v.refuse("%s %s", name, why)
	}
	return !found
}

func vetFilter(filter bson.Raw, problems *problemList) {
	if len(filter) == 0 {
		return
	}
	if err := validate(filter, 0); err != nil {
		problems.add("filter", "%v", err)
		return
	}
	vetter{"filter", problems}.query(asValue(filter))
}

// vetPipeline returns the stages, and whether they are well-formed BSON.
func vetPipeline(pipeline []bson.Raw, problems *problemList) (stages []bson.RawValue, ok bool) {
	for _, stage := range pipeline {
		if err := validate(stage, 0); err != nil {
			problems.add("pipeline", "%v", err)
			return nil, false
		}
		stages = append(stages, asValue(stage))
	}
	vetter{"pipeline", problems}.stages(stages, false)
	return stages, true
}

func (v vetter) query(query bson.RawValue) {
	if query.Type != bson.TypeEmbeddedDocument {
		v.refuse("a query must be a document, such as {status: active}")
		return
	}
	for name, value := range members(query) {
		switch {
		case isLogical(name):
			if len(items(value)) == 0 {
				v.refuse("%s takes a list of one or more queries", name)
			}
			for _, clause := range items(value) {
				v.query(clause)
			}
		case name == "$expr":
			v.expression(value)
		case !isOperator(name):
			v.condition(value)
		case name == "$jsonSchema" || name == "$comment" || name == "$alwaysTrue" || name == "$alwaysFalse":
		case v.checkDeterministic(name):
			v.refuse("%q cannot start a query: write {field: {$operator: value}}, or use $expr", name)
		}
	}
}

func isLogical(name string) bool  { return name == "$and" || name == "$or" || name == "$nor" }
func isOperator(name string) bool { return strings.HasPrefix(name, "$") && !isDBRefField(name) }

// hasOperators reports whether a field's condition holds operators rather than a value to compare with.
func hasOperators(condition bson.RawValue) bool {
	name, _ := first(condition)
	return isOperator(name)
}

// matchesItems reports whether the argument of $elemMatch is a condition on the items, not a query on their fields.
func matchesItems(argument bson.RawValue) bool {
	name, _ := first(argument)
	return slices.Contains(fieldOperators, name)
}

func (v vetter) condition(condition bson.RawValue) {
	if !hasOperators(condition) {
		return
	}
	for name, argument := range members(condition) {
		switch {
		case name == "$not" || name == "$elemMatch" && matchesItems(argument):
			v.condition(argument)
		case name == "$elemMatch":
			v.query(argument)
		case name == "$all":
			for _, item := range items(argument) {
				if operator, _ := first(item); operator == "$elemMatch" {
					v.condition(item)
				}
			}
		case v.checkDeterministic(name) && !slices.Contains(fieldOperators, name):
			v.refuse("%q is not a query operator: check its spelling, or use it inside $expr", name)
		}
	}
}

func (v vetter) expression(expression bson.RawValue) {
	if text := textOf(expression); strings.HasPrefix(text, "$$") {
		variable, _, _ := strings.Cut(text, ".")
		v.checkDeterministic(variable)
	}
	for name, argument := range members(expression) {
		if !isLiteral(name) && v.checkDeterministic(name) {
			v.expression(argument)
		}
	}
}

func isLiteral(operator string) bool { return operator == "$literal" || operator == "$const" }

func (v vetter) stages(stages []bson.RawValue, joined bool) {
	for _, stage := range stages {
		name, argument := first(stage)
		count := 0
		for range members(stage) {
			count++
		}
		switch {
		case count != 1 || name == "":
			v.refuse("each stage must be a document with one key, such as {$set: {...}}: " +
				"make each a list item of its own")
		case name == "$match":
			v.query(argument)
		case name == "$lookup":
			v.lookup(argument)
		case slices.Contains(documentStages, name) || joined && slices.Contains(combiningStages, name):
			v.expression(argument)
		case slices.Contains(combiningStages, name):
			v.refuse("%s combines or orders source documents, so one change could affect them all: use it inside "+
				"the pipeline of a $lookup, or do it when you search", name)
		case stageHints[name] != "":
			v.refuse("%s %s", name, stageHints[name])
		case v.checkDeterministic(name):
			v.refuse("the stage %q cannot be kept in sync: use %s", name, strings.Join(documentStages, ", "))
		}
	}
}

func (v vetter) lookup(lookup bson.RawValue) {
	for name, value := range members(lookup) {
		switch name {
		case "from", "as", "localField", "foreignField":
		case "let":
			v.expression(value)
		case "pipeline":
			if value.Type != bson.TypeArray {
				v.refuse("the pipeline of a $lookup must be a list of stages")
			}
			v.stages(items(value), true)
		default:
			v.refuse("$lookup has no option %q: use from, as, localField, foreignField, let and pipeline", name)
		}
	}
}
