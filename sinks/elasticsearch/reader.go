package elasticsearch

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/elastic/go-elasticsearch/v8/esapi"

	"github.com/driftless-sync/driftless/internal/sinkfacts"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/sinks"
)

const (
	fetchDocuments = 1000
	scanDocuments  = 5000
)

// The values of _source in a request.
const (
	noSource    = "false"
	wholeSource = "true"
	// From 9.2 on, Elasticsearch returns vectors only if a pattern asks for them. Other servers refuse the parameter that
	// it has for this.
	sourceWithVectors = "*"
)

// Compare implements [sinks.Reader].
func (s *Sink) Compare(ctx context.Context, g sinks.Generation, wanted []sinks.Write) ([]sinks.Difference, error) {
	differences, _, err := s.Audit(ctx, g, wanted, nil)
	return differences, err
}

// Audit implements [sinks.Auditor].
func (s *Sink) Audit(
	ctx context.Context, g sinks.Generation, wanted []sinks.Write, variants [][][]byte,
) ([]sinks.Difference, sinks.Unseen, error) {
	p, err := decodeOptions(g.Definition)
	if err != nil {
		return nil, nil, err
	}
	differences, unseen := make([]sinks.Difference, 0, len(wanted)), sinks.Unseen{}
	filters := map[string]*sourceFilter{}
	for len(differences) < len(wanted) {
		rest, count := wanted[len(differences):], 0
		for size := 0; count < min(len(rest), fetchDocuments) && size < maxBulkBytes; count++ {
			size += encodedSize(&rest[count])
		}
		hits, err := s.fetchToCompare(ctx, g.Number, p, rest[:count], filters)
		if err != nil {
			return nil, nil, err
		}
		for i, h := range hits {
			difference, right := sinks.Difference{Missing: !h.Found, Version: h.Version}, [][]byte{rest[i].Body}
			if at := len(differences); variants != nil && len(variants[at]) > 0 {
				right = variants[at]
			}
			switch filter := filters[rest[i].Location.Index]; {
			case !h.Found || bytes.Equal(h.Source, rest[i].Body):
			case filter.noSource:
				// An edit by hand adds one to the version, and none of our documents has an even one.
				difference.Stale = h.Version.IsDelete()
				unseen.Add(whyNoSource, "")
			default:
				if difference.Fields, err = filter.differences(right, h.Source, unseen); err != nil {
					return nil, nil, fmt.Errorf("cannot compare %s: %w", rest[i].Location, err)
				}
				difference.Stale = len(difference.Fields) > 0
			}
			differences = append(differences, difference)
		}
	}
	return differences, unseen, nil
}

// fetchToCompare also reads, by public name, the filter of each index that returns a source other than the wanted one.
func (s *Sink) fetchToCompare(
	ctx context.Context, generation int64, p options, wanted []sinks.Write, filters map[string]*sourceFilter,
) ([]hit, error) {
	locations, withVectors := make([]mapping.Location, len(wanted)), make([]mapping.Location, len(wanted))
	for i, write := range wanted {
		locations[i] = write.Location
	}
	hits, err := s.fetch(ctx, generation, locations, wholeSource)
	if err != nil {
		return nil, err
	}
	for i, h := range hits {
		public := locations[i].Index
		if !h.Found || bytes.Equal(h.Source, wanted[i].Body) {
			continue
		}
		if filters[public] == nil {
			if filters[public], err = s.readSourceFilter(ctx, s.names.physical(public, generation), p); err != nil {
				return nil, err
			}
		}
		if len(filters[public].vectors) > 0 {
			withVectors[i] = locations[i]
		}
	}
	again, err := s.fetch(ctx, generation, withVectors, sourceWithVectors)
	for i, h := range again {
		if withVectors[i].Key != "" {
			hits[i] = h
		}
	}
	return hits, err
}

// Versions implements [sinks.Reader].
func (s *Sink) Versions(ctx context.Context, g sinks.Generation, at []mapping.Location) ([]sinks.Version, error) {
	versions := make([]sinks.Version, 0, len(at))
	for locations := range slices.Chunk(at, fetchDocuments) {
		hits, err := s.fetch(ctx, g.Number, locations, noSource)
		if err != nil {
			return nil, err
		}
		for _, h := range hits {
			versions = append(versions, h.Version)
		}
	}
	return versions, nil
}

// fetch reads in real time, and returns the zero hit for a location that is empty.
func (s *Sink) fetch(ctx context.Context, generation int64, at []mapping.Location, source string) ([]hit, error) {
	type address struct {
		Index   string `json:"_index"`
		ID      string `json:"_id"`
		Routing string `json:"routing,omitempty"`
	}
	var addresses []address
	var positions []int
	for i, l := range at {
		if l.Key != "" && s.names.whyInvalid(l.Index, generation) == "" {
			addresses = append(addresses, address{s.names.physical(l.Index, generation), l.Key, l.Routing})
			positions = append(positions, i)
		}
	}
	hits := make([]hit, len(at))
	if len(addresses) == 0 {
		return hits, nil
	}
	// No filter_path: it would make the server encode each source anew, and round long numbers.
	// Without the source, OpenSearch gives the routing only when asked.
	request := esapi.MgetRequest{
		Body: jsonBody(object{"docs": addresses}), Source: []string{source},
		StoredFields: []string{"_routing"},
	}
	var reply hitsReply
	if err := s.call(ctx, "read documents", request, &reply); err != nil {
		return nil, err
	}
	if len(reply.hits) != len(addresses) {
		return nil, fmt.Errorf("asked the search server for %d documents, and got %d", len(addresses), len(reply.hits))
	}
	for n, h := range reply.hits {
		if h.Error != nil && h.Error.kind() != kindGone && h.Error.Type != "routing_missing_exception" {
			return nil, fmt.Errorf("cannot read from %s: %w", addresses[n].Index, h.Error)
		}
		// Two routings may lead to one shard, which then finds the id under either.
		if h.Found && h.Routing == addresses[n].Routing {
			hits[positions[n]] = h
		}
	}
	return hits, nil
}

// Scan implements [sinks.Reader].
func (s *Sink) Scan(ctx context.Context, g sinks.Generation, visit func([]sinks.Entry) error) error {
	var found map[string]index
	if err := s.call(ctx, "list the indexes", esapi.IndicesGetSettingsRequest{
		Index: []string{s.names.physical("*", g.Number)}, ExpandWildcards: "all", FlatSettings: new(true),
		Name: []string{"index.number_of_shards", "index.max_result_window"},
	}, &found); err != nil {
		return err
	}
	if err := s.Refresh(ctx, g); err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(found)) {
		x := found[name]
		public, generation, ok := s.names.parse(name)
		if !ok || generation != g.Number {
			continue
		}
		size := min(scanDocuments, cmp.Or(x.number("max_result_window"), scanDocuments))
		for shard := range x.number("number_of_shards") {
			if err := s.scanShard(ctx, name, public, shard, size, visit); err != nil {
				return err
			}
		}
	}
	return nil
}

// scanShard pages by sequence number, which is unique in a shard and only rises for a document. Unlike the page of a
// scroll, one whose answer is lost can be asked for again. Replicas refresh at different moments, so a document that is
// rewritten meanwhile may be missed.
func (s *Sink) scanShard(
	ctx context.Context, name, public string, shard, size int, visit func([]sinks.Entry) error,
) error {
	for after := int64(-1); ; {
		var page hitsReply
		err := s.call(ctx, "scan "+name, esapi.SearchRequest{
			Index: []string{sinkfacts.InPath(name)}, AllowPartialSearchResults: new(false),
			Preference: "_shards:" + strconv.Itoa(shard),
			Body: jsonBody(object{
				"size": size, "sort": "_seq_no", "query": object{"range": object{"_seq_no": object{"gt": after}}},
				"_source": false, "version": true, "track_total_hits": false,
			}),
		}, &page)
		if kindOf(err) == kindGone {
			return nil
		} else if err = cmp.Or(err, page.check("scan "+name)); err != nil {
			return err
		} else if page.hits == nil {
			return fmt.Errorf("cannot scan %s: the reply is not that of a search", name)
		}
		var entries []sinks.Entry
		for _, h := range page.hits {
			location := mapping.Location{Index: public, Key: h.ID, Routing: h.Routing}
			entries, after = append(entries, sinks.Entry{Location: location, Version: h.Version}), h.Sort
		}
		if len(entries) > 0 {
			err = visit(entries)
		}
		if err != nil || len(entries) < size {
			return err
		}
	}
}
