// Package sinkfacts holds the names that the sinks create and the commands that they send, where `check` must know
// them too. The names are part of the storage formats: a change hides what earlier versions have stored.
package sinkfacts

import (
	"net/url"
	"strings"
)

// IndexMark is in the name of every index that holds the documents of any deployment.
const IndexMark = ".driftless"

// IndexInfix stands between the public name and the generation in the indexes of one deployment.
func IndexInfix(deployment string) string { return IndexMark + "." + deployment + "." }

// ControlPrefix starts the name of a deployment's control index, and of its aliases.
func ControlPrefix(deployment string) string { return "driftless-" + deployment + "." }

// InPath escapes a name for the path of a request. The servers would read a + as a space.
func InPath(name string) string { return strings.ReplaceAll(url.PathEscape(name), "+", "%2B") }
