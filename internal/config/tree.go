package config

import (
	"fmt"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
)

type kind int

const (
	// kindBroken is a value whose problem has been reported.
	kindBroken kind = iota
	kindNull
	kindScalar
	kindList
	kindMap
)

// node is one value of the file, with aliases and merge keys resolved.
type node struct {
	kind kind
	// key is the node's key in its map, and path leads to it from the top.
	key, path string
	// line is that of the key, if there is one.
	line int
	// text is a scalar as written, before variables are expanded.
	text string
	// quoted marks a scalar that is text whatever it looks like.
	quoted bool
	// lone marks a key without a value inside { }. It may be the rest of a password that holds a comma.
	lone     bool
	children []*node
}

// child returns the value under key, or nil.
func (n *node) child(key string) *node {
	if n != nil && n.kind == kindMap {
		for _, c := range n.children {
			if c.key == key {
				return c
			}
		}
	}
	return nil
}

// treeBuilder copies the parser's nodes into a tree, within the limits.
type treeBuilder struct {
	*decoder
	values, bytes int
	// exceeded is set once a limit has been reported.
	exceeded bool
}

func (b *treeBuilder) build(source *yaml.Node, path string, line, depth int) *node {
	n := &node{path: path, line: line}
	source = resolved(source)
	if !b.within(line, depth, len(source.Value)) {
		return n
	}
	tagged := source.Style&yaml.TaggedStyle != 0
	if tagged && !strings.HasPrefix(source.Tag, "!!") {
		b.fail(n, "a value that starts with ! must be quoted")
		return n
	}
	switch source.Kind {
	case yaml.MappingNode:
		b.fillMap(n, source, depth)
	case yaml.SequenceNode:
		n.kind = kindList
		for i, item := range source.Content {
			if b.exceeded {
				break
			}
			n.children = append(n.children, b.build(item, fmt.Sprintf("%s[%d]", path, i), item.Line, depth+1))
		}
	default:
		n.kind, n.text = kindScalar, source.Value
		n.quoted = source.Style != 0 && (!tagged || source.Tag == "!!str")
		if !n.quoted && nullWord.MatchString(n.text) {
			n.kind = kindNull
		}
	}
	return n
}

var nullWord = regexp.MustCompile(`^(|~|null|Null|NULL)$`)

func (b *treeBuilder) within(line, depth, size int) bool {
	b.values++
	b.bytes += size
	switch {
	case b.exceeded:
	case depth > maxDepth:
		b.exceeded = true
		b.report(line, "", tooDeep+", or an alias refers to itself")
	case b.values > maxValues || b.bytes > maxTextBytes:
		b.exceeded = true
		b.report(line, "", "with its aliases expanded, the config is over the limit of 500,000 values or 16 MB")
	}
	return !b.exceeded
}

// fillMap keeps keys in the order written. A key of the map itself beats a merged one, and an earlier merge a later.
func (b *treeBuilder) fillMap(n *node, source *yaml.Node, depth int) {
	own := map[string]int{}
	for i := 0; i < len(source.Content); i += 2 {
		key := resolved(source.Content[i])
		if key.Kind != yaml.ScalarNode {
			b.fail(n, quoteTemplate)
			return
		}
		if first, repeated := own[key.Value]; repeated && key.Tag != "!!merge" {
			b.report(key.Line, n.path,
				fmt.Sprintf("duplicate key %s: line %d has it already", quoteKey(key.Value), first))
		} else {
			own[key.Value] = key.Line
		}
	}
	n.kind = kindMap
	taken := map[string]bool{}
	add := func(child *node) {
		if !taken[child.key] {
			taken[child.key] = true
			n.children = append(n.children, child)
		}
	}
	for i := 0; i < len(source.Content) && !b.exceeded; i += 2 {
		key, value := resolved(source.Content[i]), source.Content[i+1]
		if key.Tag == "!!merge" {
			for _, child := range b.merged(n.path, value, depth) {
				if _, overridden := own[child.key]; !overridden {
					add(child)
				}
			}
			continue
		}
		b.bytes += len(key.Value)
		child := b.build(value, join(n.path, key.Value), source.Content[i].Line, depth+1)
		child.key = key.Value
		child.lone = source.Style&yaml.FlowStyle != 0 && child.kind == kindNull && child.text == ""
		add(child)
	}
}

// merged returns the entries that the value of a << key brings.
func (b *treeBuilder) merged(path string, value *yaml.Node, depth int) []*node {
	sources := []*yaml.Node{value}
	if resolved(value).Kind == yaml.SequenceNode {
		sources = resolved(value).Content
	}
	var entries []*node
	for _, source := range sources {
		switch from := b.build(source, path, value.Line, depth+1); from.kind {
		case kindMap:
			entries = append(entries, from.children...)
		case kindBroken:
		default:
			b.fail(from, "<< takes a map or a list of maps, as in <<: *defaults")
		}
	}
	return entries
}

func resolved(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

// hiddenKey matches what a slip can turn into a key, such as password:secret or a whole URI.
var hiddenKey = regexp.MustCompile(`[^\pL\pN_$. -]|^$|.{41}`)

func quoteKey(key string) string {
	if hiddenKey.MatchString(key) {
		return "(not shown)"
	}
	return `"` + key + `"`
}

// join extends a path. Long paths are cut, so that they cannot multiply the size of a deep file.
func join(path, key string) string {
	const longest = 120
	if hiddenKey.MatchString(key) {
		key = "?"
	}
	switch {
	case path == "":
		return key
	case len(path) > longest:
		return path
	}
	return path + "." + key
}
