package mapping

import (
	"bytes"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// move is one rename. It happens inside every document that the first `shared` parts of both paths lead to, through
// arrays too. Below there it follows only documents: a value cannot move into or out of an array.
type move struct {
	from, to path
	shared   int // less than the length of either path
}

func compileMoves(d Definition, s selection, problems *problemList) (moves []move) {
	sources, targets := tree{}, tree{}
	for _, r := range d.Rename {
		from, fromErr := parsePath(r.From)
		to, toErr := parsePath(r.To)
		for _, err := range []error{fromErr, toErr} {
			if err != nil {
				problems.add("rename", "%v", err)
			}
		}
		switch {
		case fromErr != nil || toErr != nil:
			continue
		case r.From == r.To:
			problems.add("rename", "%q is renamed to itself: remove that entry", r.From)
		case s.hides(from) && s.include:
			problems.add("rename", "%q is not included, so it can never be renamed: "+
				"include comes first and takes the old name", r.From)
		case s.hides(from):
			problems.add("rename", "%q is excluded, so it can never be renamed: remove it from one of the two", r.From)
		case d.Format == FormatSearch && to.within(idPath):
			problems.add("rename", "%q cannot be renamed to %q, since a search body has no _id: "+
				"set the id with a template", r.From, r.To)
		}
		if other := sources.add(from); other != nil {
			problems.add("rename", "%q and %q overlap, and a field can be renamed only once: "+
				"keep one, or use a $set stage in the pipeline", other, r.From)
		}
		if other := targets.add(to); other != nil {
			problems.add("rename", "the new names %q and %q collide: choose another for one", other, r.To)
		}
		shared := 0
		for shared < min(len(from), len(to))-1 && from[shared] == to[shared] {
			shared++
		}
		moves = append(moves, move{from: from, to: to, shared: shared})
	}
	slices.SortFunc(moves, func(a, b move) int { return slices.Compare(a.from, b.from) })
	return moves
}

// rename applies all moves at once: it takes every field out before it puts any back, so that two can swap.
func rename(doc []byte, moves []move) ([]byte, error) {
	if err := validate(doc, 0); err != nil {
		return nil, err
	}
	var pending []taken
	root := &node{element: element{kind: bson.TypeEmbeddedDocument, value: doc}}
	for i := range moves {
		pending = root.take(pending, taken{move: &moves[i]}, 0)
	}
	for _, t := range pending {
		if !t.scope.put(t.to, t.field) {
			return nil, fmt.Errorf("%q cannot be renamed to %q, since a field on the way there is not a document: "+
				"choose another name, or exclude that field", t.move.from, t.move.to)
		}
	}
	return root.appendBSON(make([]byte, 0, len(doc)+64)), nil
}

// taken is a field that a move took out, and that belongs at the path `to` inside the document scope.
type taken struct {
	move         *move
	scope, field *node
	to           path
}

// node is a value in a valid document that is being edited. Once it is expanded, children stand in for value.
type node struct {
	element
	expanded bool
	children []*node
}

func (n *node) expand() []*node {
	if !n.expanded {
		n.expanded = true
		rest, _ := elementsOf(n.value)
		for len(rest) > 0 {
			c := new(node)
			rest, _ = c.read(rest)
			n.children = append(n.children, c)
		}
	}
	return n.children
}

// take removes the fields that t.move renames from n, to which the first `at` parts of its source lead, and appends
// them to pending. A key with dots stands for several parts of a path, and is one key under its new name too.
func (n *node) take(pending []taken, t taken, at int) []taken {
	if n.kind == bson.TypeArray && at <= t.move.shared {
		for _, item := range n.expand() {
			pending = item.take(pending, t, at)
		}
	}
	if n.kind != bson.TypeEmbeddedDocument {
		return pending
	}
	if at <= t.move.shared {
		t.scope, t.to = n, t.move.to[at:]
	}
	from := t.move.from[at:]
	n.children = slices.DeleteFunc(n.expand(), func(c *node) bool {
		if !bytes.HasPrefix(c.name, []byte(from[0])) {
			return false
		}
		key, found := split(string(c.name)), t
		if len(key) > 1 {
			found.to = path{slices.Concat(t.to, key[min(len(key), len(from)):]).String()}
		}
		if key.within(from) {
			found.field = c
			pending = append(pending, found)
			return true
		}
		if from.within(key) {
			pending = c.take(pending, found, at+len(key))
		}
		return false
	})
	return pending
}

// put sets the field at p, and makes the documents on the way there. It fails rather than overwrite a value to do so.
func (n *node) put(p path, field *node) bool {
	i := slices.IndexFunc(n.expand(), func(c *node) bool { return string(c.name) == p[0] })
	if i < 0 {
		i = len(n.children)
		n.children = append(n.children, &node{element: element{kind: bson.TypeNull, name: []byte(p[0])}})
	}
	next := n.children[i]
	if len(p) == 1 {
		field.name, n.children[i] = next.name, field
		return true
	}
	if next.kind == bson.TypeNull {
		next.kind, next.expanded = bson.TypeEmbeddedDocument, true
	}
	return next.kind == bson.TypeEmbeddedDocument && next.put(p[1:], field)
}

func (n *node) appendBSON(dst []byte) []byte {
	if !n.expanded {
		return append(dst, n.value...)
	}
	dst, start := beginDocument(dst)
	for _, c := range n.children {
		dst = c.appendBSON(appendHeader(dst, c.kind, c.name))
	}
	return endDocument(dst, start)
}
