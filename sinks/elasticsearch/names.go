package elasticsearch

import (
	"crypto/rand"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/driftless-sync/driftless/internal/sinkfacts"
)

const (
	// maxNameBytes is the server's limit for an index or an alias.
	maxNameBytes = 255
	// termSuffixBytes is the room that an index name leaves for its write aliases.
	termSuffixBytes = len(".P99999.T9223372036854775807")
)

// names spells the indexes and aliases of one deployment. Dots part the pieces, since a deployment's name has none.
type names struct{ deployment string }

func (n names) control() string { return sinkfacts.ControlPrefix(n.deployment) + "control" }

func (n names) revisionPrefix() string { return n.control() + ".Revision." }

// newRevision is random, so that a revision never comes back, not even in a control index that was made anew.
func (n names) newRevision() string { return n.revisionPrefix() + rand.Text() }

func (n names) servingPrefix() string { return n.control() + ".Serving." }

func (n names) serving(generation int64) string {
	return n.servingPrefix() + strconv.FormatInt(generation, 10)
}

func (n names) infix() string { return sinkfacts.IndexInfix(n.deployment) }

// physical is the index that holds a generation's documents for a public name.
func (n names) physical(public string, generation int64) string {
	return public + n.infix() + strconv.FormatInt(generation, 10)
}

// parse is the reverse of physical.
func (n names) parse(physical string) (public string, generation int64, ok bool) {
	public, number, _ := strings.Cut(physical, n.infix())
	generation, err := strconv.ParseInt(number, 10, 64)
	return public, generation, err == nil && n.physical(public, generation) == physical
}

// patterns match the control index and all physical indexes.
func (n names) patterns() []string { return []string{n.control() + "*", "*" + n.infix() + "*"} }

// whyInvalid says why a public name cannot be used, or returns "". It keeps a name from acting as a pattern or a list.
func (n names) whyInvalid(public string, generation int64) string {
	room := maxNameBytes - termSuffixBytes - len(n.physical("", generation))
	switch {
	case len(public) > room:
		return fmt.Sprintf("the index name is %d bytes long: shorten it to %d", len(public), room)
	case public == "", public == ".", public == "..", strings.ContainsAny(public[:1], "_-+"),
		strings.ContainsAny(public, `\/*?"<>|,#: `), strings.ContainsFunc(public, func(r rune) bool { return r < ' ' }),
		strings.Contains(public, sinkfacts.IndexMark), strings.ToLower(public) != public, !utf8.ValidString(public):
		return fmt.Sprintf("%q cannot be the name of an index: change the index template or the field", public)
	}
	return ""
}

// term is one term of one partition.
type term struct {
	partition int
	number    int64
}

// alias is the name through which this term writes to an index.
func (t term) alias(index string) string {
	return index + ".P" + strconv.Itoa(t.partition) + ".T" + strconv.FormatInt(t.number, 10)
}

// parseTerm is the reverse of alias.
func parseTerm(index, alias string) (t term, ok bool) {
	rest, ok := strings.CutPrefix(alias, index+".P")
	if !ok {
		return t, false
	}
	partition, number, _ := strings.Cut(rest, ".T")
	// Text that is no number does not spell the same alias again.
	t.partition, _ = strconv.Atoi(partition)
	t.number, _ = strconv.ParseInt(number, 10, 64)
	return t, t.alias(index) == alias
}
