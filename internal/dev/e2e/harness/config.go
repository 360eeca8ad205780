package harness

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/driftless-sync/driftless/internal/dev/testenv"
)

// Config sets the YAML for the processes that start from now on. Common indentation is removed and placeholders are
// replaced. What the snippet leaves out is added: name, source.uri, state.database, state.lease (2s), and the sinks
// that it mentions. To add a key to source or state, write that section as a block; a sinks section is taken whole.
//
// For a file that must stay exactly as written, write it to Dir and do not call Config.
func (w *World) Config(snippet string) { w.snippet = snippet }

// writeConfig replaces the file in one step, since an earlier process may be about to read it.
func (w *World) writeConfig() {
	w.tb.Helper()
	if w.snippet == "" {
		return
	}
	path := filepath.Join(w.Dir, "driftless.yaml")
	w.must(os.WriteFile(path+".new", []byte(w.renderConfig()), 0o600))
	w.must(os.Rename(path+".new", path))
}

// renderConfig works on the text, so that the binary reads the snippet as the test spelt it.
func (w *World) renderConfig() string {
	lines := dedent(w.snippet)
	if section(lines, "name") < 0 {
		lines = append(lines, "name: %name%")
	}
	lines = withDefault(lines, "source", "uri", `"%mongo%"`)
	lines = withDefault(lines, "state", "database", w.StateDB.Name())
	lines = withDefault(lines, "state", "lease", "2s")
	if section(lines, "sinks") < 0 {
		if mentionsSearch.MatchString(w.snippet) {
			lines = withDefault(lines, "sinks", "elasticsearch", `{url: "%search%"}`)
		}
		if mentionsRedis.MatchString(w.snippet) {
			lines = withDefault(lines, "sinks", "redis", w.redisSink())
		}
	}
	return w.Expand(strings.Join(lines, "\n") + "\n")
}

var (
	mentionsSearch = regexp.MustCompile(`\belasticsearch:\s`)
	mentionsRedis  = regexp.MustCompile(`\bredis:\s`)
)

func (w *World) redisSink() string {
	switch server := w.privateRedis; {
	case server == nil || len(server.Nodes) == 1:
		return `{url: "%redis%"}`
	case len(server.URLs) == 1:
		return `{url: ["%redis%"], sentinel: ` + testenv.SentinelMaster + "}"
	default:
		urls, _ := json.Marshal(server.URLs) // strings always encode
		return fmt.Sprintf("{url: %s, cluster: true}", urls)
	}
}

func section(lines []string, name string) int {
	return slices.IndexFunc(lines, func(line string) bool { return strings.HasPrefix(line, name+":") })
}

// withDefault adds a key to a top-level block that lacks it. A section written on one line is left alone.
func withDefault(lines []string, name, key, value string) []string {
	at := section(lines, name)
	if at < 0 {
		return append(lines, name+":", "  "+key+": "+value)
	}
	if strings.TrimSpace(lines[at]) != name+":" {
		return lines
	}
	indent := "  "
	for i, line := range lines[at+1:] {
		if indentation(line) == "" {
			break
		}
		if i == 0 {
			indent = indentation(line)
		}
		if strings.HasPrefix(line, indent+key+":") {
			return lines
		}
	}
	return slices.Insert(lines, at+1, indent+key+": "+value)
}

func dedent(text string) []string {
	lines := slices.DeleteFunc(strings.Split(text, "\n"), func(line string) bool { return strings.TrimSpace(line) == "" })
	if len(lines) > 0 {
		indent := indentation(lines[0])
		for i := range lines {
			lines[i] = strings.TrimPrefix(lines[i], indent)
		}
	}
	return lines
}

func indentation(line string) string { return line[:len(line)-len(strings.TrimLeft(line, " \t"))] }
