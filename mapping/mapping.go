// Package mapping turns a source document into a location and a JSON body, and works out what a change can affect. It
// does no I/O: MongoDB runs the filter, the pipeline and the queries that this package builds.
//
// [Compile] refuses a definition whose result depends on anything but the data, or whose dependants cannot be found
// from a change. A compiled [Mapping] never changes and is safe for concurrent use. Its results depend only on their
// arguments, and malformed BSON gives an error or a cautious answer, never a panic. Where a method answers "may", or
// builds a query, it errs on the side of more work: it never misses a document.
package mapping

import (
	"fmt"
	"slices"

	"github.com/hashicorp/go-multierror"
)

// Mapping is a compiled Definition.
type Mapping struct {
	def       Definition
	patterns  []Namespace
	selection selection
	moves     []move

	// index and routing are empty outside FormatSearch.
	index, key, routing template
	// locationPaths holds what the three templates read, without repeats.
	locationPaths []path
	exclusive     bool

	joins   []*Join
	keepsID bool
}

// Problem is one reason why a Definition is refused.
type Problem struct {
	// Field is collection, filter, pipeline, include, exclude, rename, index, key or routing.
	Field   string
	Message string
}

func (p *Problem) Error() string { return p.Field + ": " + p.Message }

type problemList []Problem

func (l *problemList) add(field, format string, args ...any) {
	if p := (Problem{Field: field, Message: fmt.Sprintf(format, args...)}); !slices.Contains(*l, p) {
		*l = append(*l, p)
	}
}

// Compile checks a definition and prepares it for use. The error is a *multierror.Error that holds every *Problem.
// The mapping keeps d, so the caller must not change what its slices hold.
func Compile(d Definition) (*Mapping, error) {
	var problems problemList
	m := &Mapping{def: d}
	m.patterns = compilePatterns(d.Collections, &problems)
	vetFilter(d.Filter, &problems)
	if stages, ok := vetPipeline(d.Pipeline, &problems); ok {
		m.joins, m.keepsID = analyse(stages, &problems)
	}
	m.selection = compileSelection(d, &problems)
	m.moves = compileMoves(d, m.selection, &problems)
	m.compileLocation(&problems)

	var all *multierror.Error
	for i := range problems {
		all = multierror.Append(all, &problems[i])
	}
	if all != nil {
		return nil, all
	}
	return m, nil
}

// Definition returns what the mapping was compiled from.
func (m *Mapping) Definition() Definition { return m.def }

// NeedsRead reports whether the mapping has a filter or a pipeline, so that only MongoDB can tell what it makes of a
// document.
func (m *Mapping) NeedsRead() bool { return !isEmpty(m.def.Filter) || len(m.def.Pipeline) > 0 }

func isEmpty(doc []byte) bool { return len(doc) <= 5 }

// KeepsID reports whether every row that the pipeline yields surely has the _id of its source document.
func (m *Mapping) KeepsID() bool { return m.keepsID }
