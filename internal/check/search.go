package check

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/driftless-sync/driftless/internal/config"
	"github.com/driftless-sync/driftless/internal/glob"
	"github.com/driftless-sync/driftless/internal/sinkfacts"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/sinks"
	"github.com/driftless-sync/driftless/sinks/elasticsearch"
)

// refusal is the status of a reply that is no success.
type refusal int

func (r refusal) Error() string {
	return fmt.Sprintf("the server answered %d %s", r, http.StatusText(int(r)))
}

const (
	noLogin   = refusal(http.StatusUnauthorized)
	forbidden = refusal(http.StatusForbidden)
	absent    = refusal(http.StatusNotFound)
)

// ask sends a GET, or a POST if there is a body.
func (c *checker) ask(ctx context.Context, path, body string, reply any) error {
	method, content := http.MethodGet, io.Reader(nil)
	if body != "" {
		method, content = http.MethodPost, strings.NewReader(body)
	}
	request, err := http.NewRequestWithContext(ctx, method, path, content)
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := c.Clients.Search.Perform(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return refusal(response.StatusCode)
	}
	const maxReplyBytes = 256 << 20
	return json.NewDecoder(io.LimitReader(response.Body, maxReplyBytes)).Decode(reply)
}

// searchOptions is the part of a definition's Options that the checks read.
type searchOptions struct {
	Mappings       fields
	IngestPipeline string `json:"ingest_pipeline"`
}

func (c *checker) search(ctx context.Context) {
	if !c.searchVersion(ctx) || !c.step(ctx, topicSearch, "read our indexes", c.searchRights) {
		return
	}
	var templates []template
	c.step(ctx, topicTemplates, "read the index templates", func(ctx context.Context) (err error) {
		templates, err = c.readTemplates(ctx)
		return err
	})
	for _, t := range c.targetsIn(config.Elasticsearch) {
		c.step(ctx, topicSearch, "look at the index of mapping "+t.name, func(ctx context.Context) error {
			var options searchOptions
			if raw := t.Definition().Options; len(raw) > 0 {
				if err := json.Unmarshal(raw, &options); err != nil {
					return err
				}
			}
			templated := c.templates(t, templates)
			return errors.Join(c.names(ctx, t), c.pipeline(ctx, t, options.IngestPipeline),
				c.types(ctx, t, options.Mappings, templated))
		})
	}
}

// searchVersion reports whether the server can be used.
func (c *checker) searchVersion(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, reachTimeout)
	defer cancel()
	var info struct {
		Version struct{ Number, Distribution string }
	}
	err := c.ask(ctx, "/", "", &info)
	product, oldest := "Elasticsearch", []int{8, 0}
	if info.Version.Distribution == "opensearch" {
		product, oldest = "OpenSearch", []int{2, 12}
	}
	switch version := info.Version.Number; {
	case errors.Is(err, noLogin):
		c.add(Error, topicRights, "the search server refuses the login",
			"set username and password, api_key or aws under sinks.elasticsearch")
	case errors.Is(err, forbidden):
		c.add(Note, topicSearch, "the user may not see the search server's version", "grant the cluster privilege monitor")
		return true
	case err != nil:
		c.add(Error, topicSearch, fmt.Sprintf("cannot reach the search server: %v", err),
			"start it, or correct url and tls under sinks.elasticsearch")
	case version == "":
		c.add(Error, topicSearch, "sinks.elasticsearch.url answers, but not as a search server",
			"give the address of the REST API, which is on port 9200 as a rule")
	case !atLeast(version, oldest...):
		c.add(Error, topicSearch, fmt.Sprintf("%s %s is too old", product, version),
			"upgrade to Elasticsearch 8 or OpenSearch 2.12; if this is OpenSearch posing as 7.10.2, turn "+
				"compatibility.override_main_response_version off")
	default:
		c.add(OK, topicSearch, fmt.Sprintf("the search server is %s %s", product, version), "")
		return true
	}
	return false
}

func (c *checker) searchRights(ctx context.Context) error {
	patterns := []string{sinkfacts.ControlPrefix(c.Config.Name) + "*"}
	for _, t := range c.targetsIn(config.Elasticsearch) {
		patterns = append(patterns, mapping.Prefix(t.Definition().Index)+"*")
	}
	privileges := func(names []string) string {
		return `[{"names": ` + literal(names) + `, "privileges": ["manage", "read", "write"]}]`
	}
	var reply struct{ Index map[string]map[string]bool }
	// Only Elasticsearch with security on can say what a user may write.
	asked := c.ask(ctx, "/_security/user/_has_privileges", `{"index": `+privileges(patterns)+`}`, &reply) == nil
	lacking := slices.DeleteFunc(slices.Clone(patterns), func(pattern string) bool {
		has := reply.Index[pattern]
		return !asked || has["manage"] && has["read"] && has["write"]
	})
	fix := `give the user this role: PUT _security/role/driftless {"indices": ` + privileges(patterns) + `}`
	_, err := elasticsearch.New(c.Clients.Search, c.Config.Name).Survey(ctx, 0)
	switch sink := c.Config.Sinks.Elasticsearch; {
	case len(lacking) > 0:
		c.add(Error, topicRights, "the search user lacks manage, read or write on "+some(lacking), fix)
	case errors.Is(err, sinks.ErrDenied):
		c.add(Error, topicRights, err.Error(), "grant the privileges in docs/privileges.md on "+strings.Join(patterns, ", "))
	case err != nil:
		return err
	case asked:
		c.add(OK, topicRights, "the search user may manage, read and write our indexes", "")
	case sink.Username != "" || sink.APIKey != "" || sink.AWS != nil || sink.TLS != nil:
		c.add(Note, topicRights, "the search server does not tell whether the user may write", "driftless run --once")
	}
	return nil
}

// infix is in the name of every index that holds this deployment's documents.
func (c *checker) infix() string { return sinkfacts.IndexInfix(c.Config.Name) }

// names finds what others have put under the names that the target needs.
func (c *checker) names(ctx context.Context, t *target) error {
	var taken, streams []string
	patterns := t.patterns(t.Definition().Index)
	var reply struct {
		Indices, Aliases []struct {
			Name    string
			Indices []string
		}
		Streams []struct{ Name string } `json:"data_streams"`
	}
	prefix := mapping.Prefix(t.Definition().Index)
	if err := c.ask(ctx, "/_resolve/index/"+sinkfacts.InPath(prefix+"*")+"?expand_wildcards=all", "", &reply); err != nil {
		if errors.Is(err, forbidden) {
			return nil // searchRights has said so.
		}
		return err
	}
	wanted := func(name string) bool {
		return slices.ContainsFunc(t.samples, func(s sample) bool { return s.Index == name }) ||
			!strings.Contains(name, sinkfacts.IndexMark) && slices.ContainsFunc(patterns, func(pattern string) bool {
				// One that starts with a field would fit every index of the cluster, so there only the samples count.
				return !strings.HasPrefix(pattern, "*") && glob.Match(pattern, name)
			})
	}
	foreign := func(index string) bool { return !strings.Contains(index, c.infix()) }
	for _, x := range slices.Concat(reply.Indices, reply.Aliases) {
		if wanted(x.Name) && (len(x.Indices) == 0 || slices.ContainsFunc(x.Indices, foreign)) {
			taken = append(taken, x.Name)
		}
	}
	for _, stream := range reply.Streams {
		if wanted(stream.Name) {
			streams = append(streams, stream.Name)
		}
	}
	const rename = "choose another elasticsearch.index"
	if len(taken) > 0 {
		c.add(Warning, topicNames, fmt.Sprintf("Driftless did not create %s, so mapping %s cannot publish under that name",
			some(taken), t.name), fmt.Sprintf("%s, or run `driftless resnapshot %s --take-over`, which moves an alias "+
			"and DELETES an index", rename, word(t.name)))
	}
	if len(streams) > 0 {
		c.add(Warning, topicNames, fmt.Sprintf("the data stream %s has a name that mapping %s needs", some(streams), t.name),
			rename)
	}
	return nil
}

func (c *checker) pipeline(ctx context.Context, t *target, id string) error {
	if id == "" || id == "_none" {
		return nil
	}
	switch err := c.ask(ctx, "/_ingest/pipeline/"+sinkfacts.InPath(id), "", &struct{}{}); {
	case errors.Is(err, absent):
		c.add(Error, topicSearch, fmt.Sprintf("the ingest pipeline %s of mapping %s does not exist", id, t.name),
			"PUT _ingest/pipeline/"+sinkfacts.InPath(id)+` {"processors": [...]}, or remove ingest_pipeline`)
	case errors.Is(err, forbidden):
		c.add(Note, topicSearch, "the user may not see whether the ingest pipeline "+id+" exists",
			"grant the cluster privilege read_pipeline")
	default:
		return err
	}
	return nil
}
