package check

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/elastic/go-elasticsearch/v8/esapi"

	"github.com/driftless-sync/driftless/internal/sinkfacts"
)

// httpStatus is the status of a failed request.
type httpStatus int

func (r httpStatus) Error() string {
	return fmt.Sprintf("the server answered %d %s", r, http.StatusText(int(r)))
}

// searchRefusal is a failure with the server's own reason.
type searchRefusal struct {
	httpStatus
	reason string
}

func (r searchRefusal) Error() string { return cmp.Or(r.reason, r.httpStatus.Error()) }
func (r searchRefusal) Unwrap() error { return r.httpStatus }

func readRefusal(response *http.Response) error {
	type cause struct {
		Reason string
		Cause  *cause `json:"caused_by"`
	}
	var reply struct{ Error cause }
	// A proxy's page is never quoted, nor the reason for a 401, since both may repeat the credentials.
	if response.StatusCode != http.StatusUnauthorized {
		_ = json.NewDecoder(io.LimitReader(response.Body, 1<<20)).Decode(&reply)
	}
	reason := reply.Error.Reason
	for inner := reply.Error.Cause; inner != nil; inner = inner.Cause {
		if !strings.Contains(reason, inner.Reason) {
			reason += ": " + inner.Reason
		}
	}
	return searchRefusal{httpStatus(response.StatusCode), reason}
}

const (
	badRequest   = httpStatus(http.StatusBadRequest)
	unauthorized = httpStatus(http.StatusUnauthorized)
	forbidden    = httpStatus(http.StatusForbidden)
	notFound     = httpStatus(http.StatusNotFound)
	// methodNotAllowed is how a server without the module for GET / answers it.
	methodNotAllowed = httpStatus(http.StatusMethodNotAllowed)
)

// askSearch sends a GET, or a POST if there is a body.
func (c *Checker) askSearch(ctx context.Context, path, body string, reply any) error {
	if body != "" {
		return c.callSearch(ctx, http.MethodPost, path, body, reply)
	}
	return c.callSearch(ctx, http.MethodGet, path, "", reply)
}

func (c *Checker) callSearch(ctx context.Context, method, path, body string, reply any) error {
	request, err := http.NewRequestWithContext(ctx, method, path, strings.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := c.Sink.Client.(esapi.Transport).Perform(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return readRefusal(response)
	}
	const maxReplyBytes = 256 << 20
	return json.NewDecoder(io.LimitReader(response.Body, maxReplyBytes)).Decode(reply)
}

// searchOptions is the part of a definition's Options that the checks read.
type searchOptions struct {
	Mappings       fields
	IngestPipeline string `json:"ingest_pipeline"`
}

// Search tests a sink of config.SearchType.
func Search(ctx context.Context, c *Checker) {
	if !c.searchVersion(ctx) || !c.step(ctx, topicSearch, "read our indexes", c.searchRights) {
		return
	}
	var templates []template
	c.step(ctx, topicTemplates, "read the index templates", func(ctx context.Context) (err error) {
		templates, err = c.readTemplates(ctx)
		return err
	})
	for _, t := range c.targetsIn(c.Sink.Name) {
		c.step(ctx, topicSearch, "look at the index of mapping "+t.name, func(ctx context.Context) error {
			var options searchOptions
			if raw := t.Definition().Options; len(raw) > 0 {
				if err := json.Unmarshal(raw, &options); err != nil {
					return err
				}
			}
			templated := c.templates(t, templates)
			c.blankKeys(t)
			c.vectorFields(t, options.Mappings, templated)
			return errors.Join(c.names(ctx, t), c.pipeline(ctx, t, options.IngestPipeline),
				c.settings(ctx, t), c.types(ctx, t, options.Mappings, templated), c.malformed(ctx, t, options.Mappings))
		})
	}
}

// searchVersion reports whether the server can be used.
func (c *Checker) searchVersion(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, reachTimeout)
	defer cancel()
	var info struct {
		Version struct{ Number, Distribution string }
	}
	err := c.askSearch(ctx, "/", "", &info)
	product, oldest := "Elasticsearch", []int{8, 0}
	if c.isOpenSearch = info.Version.Distribution == "opensearch"; c.isOpenSearch {
		product, oldest = "OpenSearch", []int{2, 12}
	}
	switch version := info.Version.Number; {
	case errors.Is(err, unauthorized):
		c.Add(Error, topicRights, "the search server refuses the login",
			"set username and password, api_key or aws under "+c.key())
	case errors.Is(err, forbidden):
		c.Add(Note, topicSearch, "the user may not see the search server's version", "grant the cluster privilege monitor")
		return true
	case errors.Is(err, methodNotAllowed):
		c.Add(Note, topicSearch, "the search server does not tell its version", "")
		return true
	case err != nil:
		c.Add(Error, topicSearch, fmt.Sprintf("cannot reach the search server: %v", err),
			reachFix(err, c.key(), "start it, or correct url and tls under "+c.key()))
	case version == "":
		c.Add(Error, topicSearch, c.key()+".url answers, but not as a search server",
			"give the address of the REST API, which is on port 9200 as a rule")
	case !atLeast(version, oldest...):
		c.Add(Error, topicSearch, fmt.Sprintf("%s %s is too old", product, version),
			"upgrade to Elasticsearch 8 or OpenSearch 2.12; if this is OpenSearch posing as 7.10.2, turn "+
				"compatibility.override_main_response_version off")
	default:
		c.Add(OK, topicSearch, fmt.Sprintf("the search server is %s %s", product, version), "")
		return true
	}
	return false
}

func (c *Checker) pipeline(ctx context.Context, t *target, id string) error {
	if id == "" || id == "_none" {
		return nil
	}
	switch err := c.askSearch(ctx, "/_ingest/pipeline/"+sinkfacts.InPath(id), "", &struct{}{}); {
	case errors.Is(err, notFound):
		c.Add(Error, topicSearch, fmt.Sprintf("the ingest pipeline %s of mapping %s does not exist", id, t.name),
			"PUT _ingest/pipeline/"+sinkfacts.InPath(id)+` {"processors": [...]}, or remove ingest_pipeline`)
	case errors.Is(err, forbidden):
		c.Add(Note, topicSearch, "the user may not see whether the ingest pipeline "+id+" exists",
			"grant the cluster privilege read_pipeline")
	default:
		return err
	}
	return nil
}
