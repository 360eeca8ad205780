package check

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/driftless-sync/driftless/internal/glob"
)

// template is an index template of the search server.
type template struct {
	// path is where the API has it.
	path       string
	Patterns   []string `json:"index_patterns"`
	Priority   int64
	DataStream *struct{} `json:"data_stream"`
	// Template has the settings of a composable one, and Settings those of a legacy one.
	Template struct{ Settings json.RawMessage }
	Settings json.RawMessage
}

// readTemplates returns the composable templates by falling priority, and then the legacy ones.
func (c *Checker) readTemplates(ctx context.Context) (templates []template, err error) {
	var composable struct {
		Templates []struct {
			Name     string
			Template template `json:"index_template"`
		} `json:"index_templates"`
	}
	var legacy map[string]template
	for path, reply := range map[string]any{"/_index_template": &composable, "/_template": &legacy} {
		switch err := c.askSearch(ctx, path, "", reply); {
		case errors.Is(err, forbidden):
			c.Add(Note, topicTemplates, "the user may not see whether index templates match our indexes",
				"grant the cluster privilege monitor, or run this check as an administrator")
		case err != nil && !errors.Is(err, notFound):
			return nil, err
		}
	}
	for _, named := range composable.Templates {
		named.Template.path = "_index_template/" + named.Name
		templates = append(templates, named.Template)
	}
	slices.SortFunc(templates, func(a, b template) int {
		return cmp.Or(cmp.Compare(b.Priority, a.Priority), strings.Compare(a.path, b.path))
	})
	for _, name := range slices.Sorted(maps.Keys(legacy)) {
		templates = append(templates, template{
			path: "_template/" + name, Patterns: legacy[name].Patterns, Settings: legacy[name].Settings,
		})
	}
	return templates, nil
}

// appliesTo reports whether the template applies to a hidden index, which one for * does not.
func (x template) appliesTo(hidden string) bool {
	return !slices.Contains(x.Patterns, "*") &&
		slices.ContainsFunc(x.Patterns, func(pattern string) bool { return glob.Match(pattern, hidden) })
}

// templates finds those that match the public name but not the index behind it. It reports whether any applies.
func (c *Checker) templates(t *target, templates []template) (applies bool) {
	for _, ours := range t.patterns(t.Definition().Index) {
		example, first := t.example(ours), true
		for _, x := range templates {
			if x.appliesTo(example + c.infix() + "1") {
				if first && x.DataStream != nil {
					c.Add(Error, topicTemplates, fmt.Sprintf("%s reserves the indexes of mapping %s for data streams",
						x.path, t.name), "choose an elasticsearch.index that does not match "+firstFew(x.Patterns))
				}
				if first && strings.Contains(string(x.Template.Settings)+string(x.Settings), rolloverSetting+`"`) {
					c.Add(Warning, topicTemplates, fmt.Sprintf("%s gives the indexes of mapping %s a %s, but %s",
						x.path, t.name, rolloverSetting, rolloverFault), rolloverFix)
				}
				first, applies = false, true
				continue
			}
			if x.DataStream != nil || !slices.ContainsFunc(x.Patterns, func(pattern string) bool {
				return glob.Match(pattern, example) || !strings.HasPrefix(ours, "*") && glob.Match(ours, pattern) &&
					!strings.HasSuffix(pattern, "*") && !x.appliesTo(pattern+c.infix()+"1")
			}) {
				continue
			}
			fix := fmt.Sprintf(`PUT %s again with "index_patterns": %s`, x.path,
				literal(append(slices.Clone(x.Patterns), ours+c.infix()+"*")))
			if slices.Contains(x.Patterns, "*") {
				fix = "copy what you need of it to the mapping's elasticsearch.settings and elasticsearch.mappings"
			}
			c.Add(Warning, topicTemplates, fmt.Sprintf("%s matches %s, but not the hidden indexes of mapping %s behind "+
				"that alias, so it has no effect on them", x.path, ours, t.name), fix)
		}
	}
	return applies
}
