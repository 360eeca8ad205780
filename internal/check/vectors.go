package check

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/driftless-sync/driftless/mapping"
)

// embedders has each model embed one word, and notes the length of its vectors.
func (c *Checker) embedders(ctx context.Context) {
	c.vectorLengths = map[mapping.Model]int{}
	for _, e := range c.Config.Embedders {
		ctx, cancel := context.WithTimeout(ctx, reachTimeout)
		length, err := c.Service.VectorLength(ctx, e.Model)
		if cancel(); err != nil {
			key := "embedders." + e.Name
			c.Add(Error, topicVectors, fmt.Sprintf("cannot use the model %s: %v", e.Model.Name, err),
				reachFix(err, key, "start its server, or correct url, model and api_key under "+key))
			continue
		}
		c.vectorLengths[e.Model] = length
		c.Add(OK, topicVectors, fmt.Sprintf("the model %s gives vectors of %d numbers", e.Model.Name, length), "")
	}
	for _, t := range c.targets {
		for _, e := range t.Definition().Embed {
			c.embeddedFields(t, e)
		}
	}
}

// embeddedFields finds the fields of an embedding in which no sampled document has any text.
func (c *Checker) embeddedFields(t *target, e mapping.Embedding) {
	for _, from := range e.From {
		alone := mapping.Definition{
			Collections: []string{"a.b"}, Key: "{{_id}}", Format: mapping.FormatJSON,
			Embed: []mapping.Embedding{{Model: e.Model, From: []string{from}, To: e.To}},
		}
		m, err := mapping.Compile(alone)
		hasText := func(s sample) bool { return len(m.Texts(s.body)) > 0 }
		if err == nil && len(t.samples) > 0 && !slices.ContainsFunc(t.samples, hasText) {
			c.Add(Warning, topicVectors, fmt.Sprintf("mapping %s embeds %s, which has no text in any sampled document",
				t.name, from), "spell it as `driftless preview "+shellWord(t.name)+"` shows it, after include and rename")
		}
	}
}

// vectorFields compares each embedding with its field in the index. templated says that an index template may map it.
func (c *Checker) vectorFields(t *target, configured fields, templated bool) {
	for _, e := range t.Definition().Embed {
		length, path, field := c.vectorLengths[e.Model], e.To, configured.Properties[e.To]
		wanted := fmt.Sprintf("{type: dense_vector, dims: %d}", length)
		if c.isOpenSearch {
			wanted = fmt.Sprintf("{type: knn_vector, dimension: %d}", length)
		}
		isNested := e.ChunkSize == 0 || field.Type == "nested"
		if e.ChunkSize > 0 {
			path, field, wanted = path+".vector", field.Properties["vector"], "{type: nested, properties: {vector: "+wanted+"}}"
		}
		fix := fmt.Sprintf("set %s: %s under the mapping's elasticsearch.mappings.properties", literal(e.To), wanted)
		if c.isOpenSearch {
			fix += ", and knn: true under its settings"
		}
		switch dimensions := fmt.Sprint(cmp.Or(field.Dims, field.Dimension, any(length))); {
		case length == 0:
		case field.Type == "" && templated:
			c.Add(Note, topicVectors, fmt.Sprintf("the type of %s of mapping %s is left to an index template, and is not "+
				"compared with the model", path, t.name), fix)
		case field.Type != "dense_vector" && field.Type != "knn_vector":
			c.Add(Warning, topicVectors, fmt.Sprintf("%s of mapping %s has no vector type", path, t.name), fix)
		case dimensions != strconv.Itoa(length):
			c.Add(Error, topicVectors, fmt.Sprintf("%s of mapping %s takes vectors of %s numbers, but the model %s gives "+
				"%d, so every document would be a dead letter", path, t.name, dimensions, e.Model.Name, length), fix)
		case !isNested:
			c.Add(Error, topicVectors, fmt.Sprintf("%s of mapping %s is not nested, so a document with several chunks "+
				"would be a dead letter", e.To, t.name), fix)
		default:
			c.Add(OK, topicVectors, fmt.Sprintf("%s of mapping %s fits the model %s", path, t.name, e.Model.Name), "")
		}
	}
}
