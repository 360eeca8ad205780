package elasticsearch

import (
	"context"

	"github.com/elastic/go-elasticsearch/v8/esapi"

	"github.com/driftless-sync/driftless/internal/braces"
	"github.com/driftless-sync/driftless/sinks"
)

var (
	_ sinks.Stager        = (*Sink)(nil)
	_ sinks.Counter       = (*Sink)(nil)
	_ sinks.Refresher     = (*Sink)(nil)
	_ sinks.StagingWriter = (*writer)(nil)
)

// StagedName implements [sinks.Stager]. The indexes are hidden, so a template's pattern needs expand_wildcards=all.
func (s *Sink) StagedName(g sinks.Generation) string {
	public := g.Definition.Index
	if !braces.Static(public) {
		public = braces.Prefix(public) + "*"
	}
	return s.names.physical(public, g.Number)
}

// Stage implements [sinks.StagingWriter].
func (w *writer) Stage(ctx context.Context, g sinks.Generation) error {
	_, err := w.stage(ctx, g)
	return busyIfBlocked(err)
}

func (w *writer) stage(ctx context.Context, g sinks.Generation) (serving bool, _ error) {
	p, err := decodeOptions(g.Definition)
	if err != nil {
		return false, err
	}
	if serving, err := w.prepare(ctx, g, p); err != nil || serving {
		return serving, err
	}
	return false, w.sink.Refresh(ctx, g)
}

// Refresh implements [sinks.Refresher].
func (s *Sink) Refresh(ctx context.Context, g sinks.Generation) error {
	pattern := s.names.physical("*", g.Number)
	var reply shardReport
	request := esapi.IndicesRefreshRequest{Index: []string{pattern}, ExpandWildcards: "open,hidden"}
	if err := s.call(ctx, "refresh "+pattern, request, &reply); err != nil {
		return err
	}
	return reply.check("refresh " + pattern)
}

// Count implements [sinks.Counter].
func (s *Sink) Count(ctx context.Context, g sinks.Generation) (int64, error) {
	if err := s.Refresh(ctx, g); err != nil {
		return 0, busyIfBlocked(err)
	}
	pattern := s.names.physical("*", g.Number)
	var reply struct {
		shardReport
		Count int64
	}
	request := esapi.CountRequest{Index: []string{pattern}, ExpandWildcards: "open,hidden"}
	if err := s.call(ctx, "count "+pattern, request, &reply); err != nil {
		if kindOf(err) == kindUnknown { // as when no shard is there to answer
			return 0, busyf("%w", err)
		}
		return 0, busyIfBlocked(err)
	}
	return reply.Count, reply.check("count " + pattern)
}
