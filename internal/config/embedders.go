package config

import (
	"slices"
	"strings"
	"unicode"

	"github.com/driftless-sync/driftless/mapping"
)

// Embedder is one entry under embedders. Batch and Parallelism are 0 where the file leaves them out.
type Embedder struct {
	Name               string
	Model              mapping.Model
	URL, APIKey        string
	TLS                *TLS
	Batch, Parallelism int
}

func (d *decoder) embedders(n *node) (all []Embedder) {
	if !d.isObject(n, "{small: {url: ..., model: ...}}") {
		return nil
	}
	for _, child := range n.children {
		s := Section{d.section(child)}
		e := Embedder{
			Name: child.key, URL: d.embedderURL(s), APIKey: strings.TrimSpace(s.Secret("api_key")), TLS: s.TLS(),
			Model: mapping.Model{
				Name:       strings.TrimSpace(s.Text("model", "give its name on that server, such as text-embedding-3-small")),
				Dimensions: d.integer(s.get("dimensions"), 0, 1, 1<<16),
			},
			Batch: d.integer(s.get("batch"), 0, 1, 2048), Parallelism: d.integer(s.get("parallelism"), 0, 1, 256),
		}
		e.APIKey = strings.TrimPrefix(e.APIKey, "Bearer ")
		if d.secrets.add(e.APIKey); strings.ContainsFunc(e.APIKey, unicode.IsSpace) {
			d.fail(s.get("api_key"), "must be one line without spaces")
		}
		for _, other := range all {
			if other.Model == e.Model && e.Model.Name != "" {
				d.failf(child, "has the model of the embedder %s, and vectors are stored by model: use that one", other.Name)
			}
		}
		all = append(all, e)
	}
	slices.SortFunc(all, func(a, b Embedder) int { return strings.Compare(a.Name, b.Name) })
	return all
}

func (d *decoder) embedderURL(s Section) string {
	const example = "http://localhost:8080/v1"
	text := strings.TrimSpace(s.Text("url", "give the address of an OpenAI API, such as "+example))
	if text == "" {
		return ""
	}
	// Without a scheme, a key could be sent in the clear.
	const scheme = "none"
	switch u := d.url(address{node: s.get("url"), text: text}, scheme, example); {
	case u == nil:
	case u.Scheme != "http" && u.Scheme != "https":
		d.fail(s.get("url"), "must start with http:// or https://")
	default:
		u.Path = strings.TrimSuffix(u.Path, "/embeddings")
		return u.String()
	}
	return ""
}

// embeddings leaves out those that it has reported.
func (d *decoder) embeddings(n *node, embedders []Embedder) (all []mapping.Embedding) {
	var names []string
	for _, e := range embedders {
		names = append(names, e.Name)
	}
	for _, item := range items(n) {
		const advice = "name the fields with the text"
		s, before := d.section(item), d.failures
		using := strings.TrimSpace(s.requireText("using", "name one of the embedders"))
		e := mapping.Embedding{
			From: d.someNames(s.require("from", advice), advice),
			To:   strings.TrimSpace(s.requireText("to", "name the field for the vector")),
		}
		if chunk := d.section(s.get("chunk")); chunk.node != nil {
			e.ChunkSize = d.integer(chunk.require("size", "give the characters in a chunk, such as 1000"), 1000, 1, 1<<20)
			e.ChunkOverlap = d.integer(chunk.get("overlap"), 0, 0, 1<<20)
		}
		switch at := slices.Index(names, using); {
		case at < 0 && using != "":
			d.failf(s.get("using"), "there is no embedder %s: add it under embedders, which has [%s]",
				quoteKey(using), strings.Join(names, ", "))
		case at >= 0 && d.failures == before && len(s.missing) == 0 && embedders[at].Model.Name != "":
			e.Model = embedders[at].Model
			all = append(all, e)
		}
	}
	return all
}
