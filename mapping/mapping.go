package mapping

import "go.mongodb.org/mongo-driver/v2/bson"

// Mapping is a compiled Definition.
type Mapping struct {
	def Definition
	// patterns has each of the definition's Collections once.
	patterns []Namespace

	selection selection
	// moves is sorted, so that the order of Rename does not show in a body. No two sources overlap, nor two targets.
	moves []move

	// key or member reads at least one field. index and routing are empty outside FormatSearch.
	index, key, member, routing template
	// locationPaths holds what those templates read, without repeats. locationTree holds the outermost of those.
	locationPaths []path
	locationTree  tree
	exclusive     bool
	// eachAt is the position in key of the part that has each, or negative.
	eachAt int

	// content is the value or the score. expiryTree holds the field that expiry reads.
	content, expiry template
	expiryTree      tree

	// joins has a parent before its children.
	joins   []*Join
	keepsID bool
	stages  []bson.RawValue
}

// Compile checks a definition and prepares it for use. The error is a *multierror.Error that holds every *Problem.
// The mapping keeps d, so the caller must not change what its slices hold.
func Compile(d Definition) (*Mapping, error) {
	var problems problemList
	m := &Mapping{def: d}
	m.patterns = compilePatterns(d.Collections, &problems)
	vetExcept(d, &problems)
	vetFilter(d.Filter, &problems)
	if stages, ok := vetPipeline(d.Pipeline, &problems); ok {
		m.joins, m.keepsID = analyse(stages, &problems)
		m.stages = stages
	}
	m.selection = compileSelection(d, &problems)
	m.moves = compileMoves(d, m.selection, &problems)
	m.compileLocation(&problems)
	m.compileContent(&problems)
	vetEmbeddings(d, &problems)
	if err := problems.err(); err != nil {
		return nil, err
	}
	return m, nil
}

// Definition returns what the mapping was compiled from.
func (m *Mapping) Definition() Definition { return m.def }

// NeedsRead reports whether the mapping has a filter or a pipeline, so that only MongoDB can tell what it makes of a
// document.
func (m *Mapping) NeedsRead() bool { return !isEmpty(m.def.Filter) || len(m.def.Pipeline) > 0 }

// KeepsID reports whether every row that the pipeline yields surely has the _id of its source document.
func (m *Mapping) KeepsID() bool { return m.keepsID }
