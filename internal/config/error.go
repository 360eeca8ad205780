package config

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/hashicorp/go-multierror"
)

// maxListed keeps a file that is not a config at all from flooding the terminal.
const maxListed = 200

// Error is a config that cannot be used.
type Error struct {
	all *multierror.Error // of Problem, by line
}

// Problem is one fault in a config.
type Problem struct {
	File string
	// Line counts from 1, and is 0 when the problem has no line.
	Line int
	// Key is the path to the setting, such as mappings[0].redis.ttl. It may be empty.
	Key     string
	Message string
}

// NewError returns an Error that lists the problems by line.
func NewError(problems ...Problem) *Error {
	all := &multierror.Error{ErrorFormat: list}
	for _, p := range slices.SortedStableFunc(slices.Values(problems), byLine) {
		all = multierror.Append(all, p)
	}
	return &Error{all: all}
}

func (e *Error) Error() string { return e.all.Error() }

func (e *Error) Unwrap() error { return e.all }

// Problems returns every problem, by line.
func (e *Error) Problems() []Problem {
	problems := make([]Problem, 0, e.all.Len())
	for _, err := range e.all.Errors {
		if p, ok := err.(Problem); ok { //nolint:errorlint // NewError stores them unwrapped.
			problems = append(problems, p)
		}
	}
	return problems
}

func (p Problem) Error() string {
	place := p.File
	if p.Line > 0 {
		place = fmt.Sprintf("%s:%d", p.File, p.Line)
	}
	if p.Key == "" {
		return place + ": " + p.Message
	}
	return place + ": " + p.Key + ": " + p.Message
}

func byLine(a, b Problem) int { return cmp.Compare(a.Line, b.Line) }

func list(problems []error) string {
	if len(problems) == 1 {
		return problems[0].Error()
	}
	lines := []string{fmt.Sprintf("the config has %d problems:", len(problems))}
	for _, p := range problems[:min(len(problems), maxListed)] {
		lines = append(lines, p.Error())
	}
	if len(problems) > maxListed {
		lines = append(lines, fmt.Sprintf("and %d more", len(problems)-maxListed))
	}
	return strings.Join(lines, "\n  ")
}
