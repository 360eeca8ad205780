package config

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// maxListed keeps a file that is not a config at all from flooding the terminal.
const maxListed = 200

// Error is a config that cannot be used.
type Error struct {
	problems []Problem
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
	byLine := func(a, b Problem) int { return cmp.Compare(a.Line, b.Line) }
	return &Error{slices.SortedStableFunc(slices.Values(problems), byLine)}
}

// Problems returns every problem, by line.
func (e *Error) Problems() []Problem { return slices.Clone(e.problems) }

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

func (e *Error) Error() string {
	if len(e.problems) == 1 {
		return e.problems[0].Error()
	}
	lines := []string{fmt.Sprintf("the config has %d problems:", len(e.problems))}
	for _, p := range e.problems[:min(len(e.problems), maxListed)] {
		lines = append(lines, p.Error())
	}
	if len(e.problems) > maxListed {
		lines = append(lines, fmt.Sprintf("and %d more", len(e.problems)-maxListed))
	}
	return strings.Join(lines, "\n  ")
}
