package config

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// decoder reads one file. Its methods report a problem and carry on with a harmless value, so that one pass finds all.
type decoder struct {
	file      string
	lookupEnv func(string) (string, bool)
	types     []*SinkType
	problems  []Problem
	// reported holds each problem without its key: an anchor's fault is listed once, however often it is used.
	reported map[Problem]bool
	// sections holds every map of settings that was read.
	sections []*section
	secrets  secrets
	// expandedBytes is the size of all that variables and files have brought in.
	expandedBytes int
	// failures counts problems, repeated ones too.
	failures int
	// hasUntypedSink is set for a sink whose type is wrong, which makes it useless to judge those that mappings name.
	hasUntypedSink bool
}

func newDecoder(file string, lookupEnv func(string) (string, bool), types []*SinkType) *decoder {
	return &decoder{file: file, lookupEnv: lookupEnv, types: types, reported: map[Problem]bool{}}
}

func (d *decoder) parse(data []byte) (*Config, error) {
	var cfg *Config
	if document := d.document(data); document != nil {
		builder := treeBuilder{decoder: d}
		if root := builder.build(document, "", document.Line, 0); !builder.exceeded {
			cfg = d.config(root)
		}
	}
	for _, s := range d.sections {
		s.checkKeys()
	}
	if len(d.problems) > 0 {
		for i := range d.problems {
			d.problems[i].Message = d.secrets.remove(d.problems[i].Message)
		}
		return nil, NewError(d.problems...)
	}
	cfg.secrets = d.secrets
	return cfg, nil
}

func (d *decoder) report(line int, key, message string) {
	d.failures++
	identity := Problem{Line: line, Message: message + "\x00" + key[strings.LastIndexByte(key, '.')+1:]}
	if !d.reported[identity] {
		d.reported[identity] = true
		d.problems = append(d.problems, Problem{File: d.file, Line: line, Key: key, Message: message})
	}
}

func (d *decoder) fail(n *node, message string) { d.report(n.line, n.path, message) }

func (d *decoder) failf(n *node, format string, args ...any) { d.fail(n, fmt.Sprintf(format, args...)) }

// resolve makes a path relative to the config file.
func (d *decoder) resolve(path string) string {
	if path == "" || filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(filepath.Dir(d.file), path)
}

// section is a map of settings. The keys that the code asks it for are the keys that it may have.
type section struct {
	*decoder
	// node is nil for a section that the file leaves out.
	node  *node
	known []string
	// otherKeys continues the list of the known keys in a message.
	otherKeys string
	// missing maps each required key that is absent to the advice for it.
	missing map[string]string
	// needsSink is the message for a mapping or an entry that has no target.
	needsSink string
}

func (d *decoder) section(n *node) *section {
	s := &section{decoder: d, node: n, missing: map[string]string{}}
	if n != nil && (n.kind == kindScalar || n.kind == kindList) {
		d.fail(n, "must be a map of settings, each written as key: value with a space after the colon")
	}
	d.sections = append(d.sections, s)
	return s
}

// get returns the value under key, or nil.
func (s *section) get(key string) *node {
	if !slices.Contains(s.known, key) {
		s.known = append(s.known, key)
	}
	return s.node.child(key)
}

// require is get for a key that must be there.
func (s *section) require(key, advice string) *node {
	n := s.get(key)
	if n == nil {
		s.missing[key] = advice
	}
	return n
}

// requireText returns the text under a key that must be there and not be empty.
func (s *section) requireText(key, advice string) string {
	n, before := s.require(key, advice), s.failures
	text := s.text(n)
	if n != nil && n.kind != kindBroken && strings.TrimSpace(text) == "" && s.failures == before {
		s.fail(n, "is empty: "+advice)
	}
	return text
}

// checkKeys reports unknown keys, and the missing ones that no misspelling accounts for.
func (s *section) checkKeys() {
	if s.node == nil || s.node.kind != kindMap && s.node.kind != kindNull {
		return
	}
	for _, child := range s.node.children {
		// Editors read $schema, and x- keys give anchors a place to stand.
		spare := s.node.path == "" && (child.key == "$schema" || strings.HasPrefix(child.key, "x-"))
		if spare || slices.Contains(s.known, child.key) {
			continue
		}
		message := "unknown key " + quoteKey(child.key)
		switch meant := nearest(child.key, s.known); {
		case child.lone:
			message = loneKey
		case strings.IndexFunc(child.key, isOddSpace) >= 0:
			message = "this key has a no-break or invisible space in it or before it: use plain spaces"
		case meant != "":
			if message += fmt.Sprintf(": did you mean %q?", meant); s.otherKeys != "" {
				message += " A sink with a name of its own needs a type"
			}
			delete(s.missing, meant)
			if slices.Contains(s.typeNames(), meant) {
				s.needsSink = ""
			}
		default:
			message += ": the keys here are " + strings.Join(s.known, ", ") + s.otherKeys
		}
		s.report(child.line, s.node.path, message)
	}
	if s.needsSink != "" {
		s.fail(s.node, s.needsSink)
	}
	for _, key := range s.known {
		if advice, ok := s.missing[key]; ok {
			s.failf(s.node, "%s is missing: %s", key, advice)
		}
	}
}

// nearest returns the choice that word is probably a misspelling of, or "".
func nearest(word string, choices []string) string {
	const longest = 64
	if len(word) > longest {
		return ""
	}
	word = squash(word)
	best, least := "", longest
	for _, choice := range choices {
		right := squash(choice)
		distance := levenshtein.ComputeDistance(word, right)
		related := distance <= max(2, len(right)/3) && distance < len(right) ||
			min(len(word), len(right)) >= 3 && (strings.HasPrefix(right, word) || strings.HasPrefix(word, right))
		if related && distance < least {
			best, least = choice, distance
		}
	}
	return best
}

var separators = strings.NewReplacer("_", "", "-", "", " ", "")

func squash(word string) string { return separators.Replace(strings.ToLower(word)) }
