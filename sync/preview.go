package sync

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/snapshot"
	"github.com/driftless-sync/driftless/sync/internal/embed"
	"github.com/driftless-sync/driftless/sync/internal/failure"
)

// Preview is what one document would become in one sink.
type Preview struct {
	Sink       string `json:"sink"`
	Collection string `json:"collection"`
	// ID is the source document's _id, as a template spells it.
	ID      string `json:"id"`
	Index   string `json:"index,omitempty"`
	Key     string `json:"key,omitempty"`
	Routing string `json:"routing,omitempty"`
	// Member is that of a set. MoreKeys holds the keys after the first, where the template has each.
	Member   *string  `json:"member,omitempty"`
	MoreKeys []string `json:"more_keys,omitempty"`
	// Body is absent for a set, and where the key is only invalidated. A value is a string, and a score a number. In
	// place of each vector stands a text.
	Body      json.RawMessage `json:"body,omitempty"`
	ExpiresAt string          `json:"expires_at,omitempty"`
	// LeftOut says why the document would not be written.
	LeftOut string `json:"left_out,omitempty"`
}

// Preview shows what a mapping makes of the documents that have one of the ids. With no ids it shows up to limit
// documents, preferring those that pass the filter. It changes nothing.
func (s *Service) Preview(ctx context.Context, name string, ids []bson.RawValue, limit int) ([]Preview, error) {
	targets, _, err := s.choose(Selection{Mappings: []string{name}})
	if err != nil {
		return nil, err
	}
	if err := s.source.Inspect(ctx); err != nil {
		return nil, failure.WithAdvice(err)
	}
	previews := []Preview{}
	for _, target := range targets {
		some, err := s.preview(ctx, target, ids, limit)
		if err != nil {
			return nil, failure.WithAdvice(err)
		}
		previews = append(previews, some...)
	}
	return previews, nil
}

func (s *Service) preview(ctx context.Context, target chosen, ids []bson.RawValue, limit int) ([]Preview, error) {
	m, listed, obstacle, err := s.findObstacle(ctx, target.definition, true) // a preview needs no images
	if err != nil {
		return nil, err
	}
	if obstacle != "" {
		return nil, errors.New(obstacle)
	}
	selectors := []bson.D{mapping.OneOf("_id", ids)}
	if len(ids) == 0 {
		selectors = []bson.D{nil}
		if filter := target.definition.Filter; len(filter) > 0 {
			selectors = []bson.D{{{Key: "$and", Value: bson.A{filter}}}, nil}
		}
	}
	var previews []Preview
	for _, selector := range selectors {
		for _, c := range listed {
			if !c.Source || len(previews) >= limit {
				continue
			}
			q := snapshot.Query{Namespace: c.Namespace, Mapping: m}
			search := snapshot.Search{Selector: selector, Limit: limit - len(previews)}
			err := s.source.Search(ctx, q, search, func(found []bson.Raw) error {
				for _, document := range found {
					id := document.Lookup("_id")
					err := s.source.Keys(ctx, q, []bson.RawValue{id}, func(page snapshot.Page) error {
						previews = append(previews, previewOf(target.lane.Name, q, id, page.Rows))
						return nil
					})
					if err != nil {
						return err
					}
				}
				return nil
			})
			if err != nil {
				return nil, err
			}
		}
		if len(previews) > 0 {
			break
		}
	}
	return previews, nil
}

func previewOf(sink string, q snapshot.Query, id bson.RawValue, rows []snapshot.Row) Preview {
	preview := Preview{Sink: sink, Collection: q.Namespace.String(), ID: mapping.Spell(id)}
	switch {
	case len(rows) == 0:
		preview.LeftOut = "it does not pass the filter"
	case !rows[0].Wanted():
		preview.LeftOut = "the pipeline yields no row for it"
	default:
		out, err := rows[0].Output(q.Mapping, q.Namespace, new([]byte), nil)
		if preview.locate(out.Locations, q.Mapping.Definition().Format); err != nil {
			preview.LeftOut = "it would be a dead letter: " + err.Error()
		} else if len(out.Locations) == 0 {
			preview.LeftOut = "the array that the key marks with each has no item"
		} else {
			preview.fill(out, q.Mapping)
		}
	}
	return preview
}

func (p *Preview) locate(locations []mapping.Location, format mapping.Format) {
	for i, l := range locations {
		if i > 0 {
			p.MoreKeys = append(p.MoreKeys, l.Key)
		} else if p.Index, p.Key, p.Routing = l.Index, l.Key, l.Routing; format == mapping.FormatMember {
			p.Member = &l.Member
		}
	}
}

func (p *Preview) fill(out snapshot.Output, m *mapping.Mapping) {
	if p.Body = out.Body; m.Definition().Format == mapping.FormatText {
		p.Body, _ = json.Marshal(string(out.Body)) // a string always encodes
	} else if len(m.Definition().Embed) > 0 {
		p.Body = m.AppendEmbedded(nil, out.Body, embed.AppendStandIn)
	}
	if out.ExpiresAt > 0 {
		p.ExpiresAt = time.UnixMilli(out.ExpiresAt).UTC().Format(time.RFC3339Nano)
	}
}
