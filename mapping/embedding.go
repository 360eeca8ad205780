package mapping

import (
	"bytes"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

// Model is one that turns a text into a vector. Its name and dimensions alone say which vector a text has.
type Model struct {
	Name string `bson:"name"`
	// Dimensions is the length that it is asked for, or 0 for its own.
	Dimensions int `bson:"dimensions,omitempty"`
}

// Embedding puts the vector of some fields' text into a body.
type Embedding struct {
	Model Model `bson:"model"`
	// From holds dotted paths in the body, whose texts are joined by line breaks. To is a field at its top.
	From []string `bson:"from"`
	To   string   `bson:"to"`
	// With ChunkSize, in characters, To is a list of {"text", "vector"}.
	ChunkSize    int `bson:"chunk_size,omitempty"`
	ChunkOverlap int `bson:"chunk_overlap,omitempty"`
}

func (e Embedding) equal(other Embedding) bool {
	return e.Model == other.Model && slices.Equal(e.From, other.From) && e.To == other.To &&
		e.ChunkSize == other.ChunkSize && e.ChunkOverlap == other.ChunkOverlap
}

// Text is one input of a model. It is never empty.
type Text struct {
	Model Model
	Text  string
}

func vetEmbeddings(d Definition, problems *problemList) {
	for i, e := range d.Embed {
		for _, from := range e.From {
			if _, err := parsePath(from); err != nil {
				problems.add("embed", "%v", err)
			}
		}
		switch to, err := parsePath(e.To); {
		case d.Format != FormatSearch && d.Format != FormatJSON:
			problems.add("embed", "only a JSON body can hold a vector")
		case e.Model.Name == "" || len(e.From) == 0:
			problems.add("embed", "needs a model, and one or more fields under from")
		case err != nil || len(to) > 1 || e.To == "_id" || isReserved([]byte(e.To)):
			problems.add("embed", "to must name a field at the top of the document, without dots, such as vector")
		case slices.ContainsFunc(d.Embed[:i], func(other Embedding) bool { return other.To == e.To }):
			problems.add("embed", "two entries write to %q: give each a field of its own", e.To)
		case e.ChunkOverlap < 0 || 2*e.ChunkOverlap > e.ChunkSize:
			problems.add("embed", "a chunk's overlap can be half its size at most")
		}
	}
}

// Texts returns those whose vectors a body from AppendBody needs. One may be listed more than once.
func (m *Mapping) Texts(body []byte) (texts []Text) {
	document := gjson.ParseBytes(body)
	for _, e := range m.def.Embed {
		for _, text := range e.inputs(document) {
			texts = append(texts, Text{e.Model, text})
		}
	}
	return texts
}

// AppendEmbedded appends the body with its vectors, each of which appendVector appends as JSON. A field of the body
// that has the name of an Embedding's To is replaced, or left out if there is no text.
func (m *Mapping) AppendEmbedded(dst, body []byte, appendVector func(dst []byte, text Text) []byte) []byte {
	document := gjson.ParseBytes(body)
	dst = append(dst, '{')
	for name, value := range document.ForEach {
		if !slices.ContainsFunc(m.def.Embed, func(e Embedding) bool { return e.To == name.Str }) {
			dst = append(append(append(append(dst, name.Raw...), ':'), value.Raw...), ',')
		}
	}
	for _, e := range m.def.Embed {
		inputs := e.inputs(document)
		if len(inputs) == 0 {
			continue
		}
		if dst = append(appendString(dst, []byte(e.To)), ':'); e.ChunkSize == 0 {
			dst = append(appendVector(dst, Text{e.Model, inputs[0]}), ',')
			continue
		}
		dst = append(dst, '[')
		for _, text := range inputs {
			dst = append(appendString(append(dst, `{"text":`...), []byte(text)), `,"vector":`...)
			dst = append(appendVector(dst, Text{e.Model, text}), "},"...)
		}
		dst = append(dst[:len(dst)-1], "],"...)
	}
	return append(bytes.TrimSuffix(dst, []byte(",")), '}')
}

// inputs is as good as a stored format: any other result would change bodies, and cost calls.
func (e Embedding) inputs(document gjson.Result) []string {
	var lines []string
	for _, from := range e.From {
		lines = appendTexts(lines, document, from)
	}
	switch text := strings.Join(lines, "\n"); {
	case text == "":
		return nil
	case e.ChunkSize == 0:
		return []string{text}
	default:
		return chunks(text, e.ChunkSize, e.ChunkOverlap)
	}
}

// appendTexts appends the strings and numbers at a dotted path or inside it, through arrays, unless they are blank.
func appendTexts(lines []string, v gjson.Result, dotted string) []string {
	switch {
	case v.Type == gjson.JSON:
		inArray := v.IsArray()
		for name, inner := range v.ForEach {
			if inArray || dotted == "" {
				lines = appendTexts(lines, inner, dotted)
			} else if rest, ok := strings.CutPrefix(dotted+".", name.Str+"."); ok {
				lines = appendTexts(lines, inner, strings.TrimSuffix(rest, "."))
			}
		}
	case dotted != "":
	case v.Type == gjson.Number:
		lines = append(lines, v.Raw)
	case strings.TrimSpace(v.Str) != "":
		lines = append(lines, v.Str)
	}
	return lines
}
