package embed

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"

	"github.com/driftless-sync/driftless/mapping"
)

// WithStored returns the bodies with the vectors that are stored, and a stand-in for any other. It changes nothing.
func (all *Models) WithStored(ctx context.Context, m *mapping.Mapping, bodies [][]byte) ([][]byte, error) {
	if len(m.Definition().Embed) == 0 {
		return bodies, nil
	}
	stored, err := all.cache.Vectors(ctx, textsOf(m, bodies), false)
	if err != nil {
		return nil, err
	}
	whole := make([][]byte, len(bodies))
	for i, body := range bodies {
		whole[i] = m.AppendEmbedded(nil, body, func(dst []byte, text mapping.Text) []byte {
			if stored[text] == nil {
				return AppendStandIn(dst, text)
			}
			return appendVector(dst, stored[text])
		})
	}
	return whole, nil
}

// AppendStandIn appends a JSON string that tells what would be embedded, and so differs where the vector would.
func AppendStandIn(dst []byte, text mapping.Text) []byte {
	encoded, _ := json.Marshal(fmt.Sprintf("(the vector by %s of: %s)", text.Model.Name, text.Text)) // always encodes
	return append(dst, encoded...)
}

// CountNew returns how many distinct texts of the bodies have no stored vector.
func (all *Models) CountNew(ctx context.Context, m *mapping.Mapping, bodies [][]byte) (int, error) {
	texts := textsOf(m, bodies)
	stored, err := all.cache.Vectors(ctx, texts, false)
	return len(texts) - len(stored), err
}

// Probe makes one call to a model that New was given, and returns the length of its vectors. It stores nothing.
func (all *Models) Probe(ctx context.Context, model mapping.Model) (length int, err error) {
	_, err = all.models[model].call(ctx, []string{probe}, func(found int) error {
		first := mapping.Text{Model: model}
		stored, _ := all.cache.Vectors(ctx, []mapping.Text{first}, false) // the state has checks of its own
		length = found
		return sameLength(found, cmp.Or(len(stored[first]), found))
	})
	return length, err
}
