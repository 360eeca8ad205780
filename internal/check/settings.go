package check

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/driftless-sync/driftless/internal/braces"
	"github.com/driftless-sync/driftless/internal/sinkfacts"
	"github.com/driftless-sync/driftless/mapping"
)

// indexBody is what a mapping's indexes are created with. The settings have flat names.
type indexBody struct {
	Settings map[string]json.RawMessage `json:"settings,omitempty"`
	Mappings json.RawMessage            `json:"mappings,omitempty"`
	Aliases  map[string]any             `json:"aliases,omitempty"`
}

func indexBodyOf(definition mapping.Definition) indexBody {
	body := indexBody{Settings: map[string]json.RawMessage{}}
	// Each adds its settings. The config has encoded both, or left them empty.
	_ = json.Unmarshal(definition.Options, &body)
	_ = json.Unmarshal(definition.Tuning, &body)
	return body
}

const (
	rolloverSetting = "rollover_alias"
	rolloverFault   = "rollover cannot work on a mirrored index, since updates and deletes must reach the index that " +
		"holds the document, and Driftless moves the alias itself"
	rolloverFix = `remove the setting and the policy's rollover action; to split by time, use an index template such as ` +
		`index: 'logs-{{created | date "2006-01"}}', and to expire documents, a TTL index in MongoDB`
)

// rollover covers the settings of both Elasticsearch's and OpenSearch's lifecycle management.
func (r *Report) rollover(definitions []mapping.Definition) {
	for _, definition := range definitions {
		for name := range indexBodyOf(definition).Settings {
			if strings.HasSuffix(name, "."+rolloverSetting) {
				r.add(Error, topicSearch, fmt.Sprintf("mapping %s sets index.%s, but %s", definition.Name, name, rolloverFault),
					rolloverFix)
			}
		}
	}
}

// settings has the server judge the target's settings and mappings, together with its own templates.
//
// It asks to create an index with an alias whose filter is no query. The server checks aliases last, and before it
// stores anything, so the request always fails, and needs no right that a run does not need.
func (c *Checker) settings(ctx context.Context, t *target) error {
	body := indexBodyOf(t.Definition())
	if len(body.Settings)+len(body.Mappings) == 0 {
		return nil
	}
	public := t.Definition().Index
	if len(t.samples) > 0 {
		public = t.samples[0].Index
	} else if !braces.Static(public) {
		public = braces.Prefix(public) + "probe"
	}
	index := public + c.infix() + "0"
	alias := index + ".Check"
	// As for the real indexes, which templates for * then do not reach.
	body.Settings["hidden"] = json.RawMessage("true")
	body.Aliases = map[string]any{alias: json.RawMessage(`{"filter": {"no_such_query": {}}}`)}
	err := c.callSearch(ctx, http.MethodPut, "/"+sinkfacts.InPath(index), literal(body), &struct{}{})
	refusal, _ := errors.AsType[searchRefusal](err)
	switch {
	case err == nil:
		return c.callSearch(ctx, http.MethodDelete, "/"+sinkfacts.InPath(index), "", &struct{}{})
	case strings.Contains(refusal.reason, "filter for alias ["+alias+"]"):
		c.Add(OK, topicTypes, "the search server accepts the settings and mappings of mapping "+t.name, "")
	case errors.Is(err, forbidden), strings.Contains(refusal.reason, "this action would add"):
		c.Add(Note, topicTypes, fmt.Sprintf("the search server would create no index now, so the settings and mappings of "+
			"mapping %s are not checked: %v", t.name, err), "")
	case errors.Is(err, badRequest):
		c.Add(Error, topicTypes, fmt.Sprintf("the search server rejects the settings or mappings of mapping %s: %v",
			t.name, err), "correct elasticsearch.settings or elasticsearch.mappings of the mapping")
	default:
		return err
	}
	return nil
}
