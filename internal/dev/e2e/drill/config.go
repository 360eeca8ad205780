package drill

import (
	"strings"

	"github.com/driftless-sync/driftless/internal/dev/e2e/harness"
)

// Configs that send the collection "items" to the places that harness.Items names. More keys of the mapping, or
// top-level sections, may be appended.
const (
	mapping   = "mappings:\n  - name: items\n    collection: %name%.items\n"
	toSearch  = "    elasticsearch: {index: \"%name%-items\"}\n"
	toRedis   = "    redis: {key: \"%name%:items:{{_id}}\"}\n"
	BothSinks = mapping + toSearch + toRedis
	Search    = mapping + toSearch
	Redis     = mapping + toRedis
)

// The targets of those configs.
var (
	InBoth   = harness.Items("items")
	InSearch = InBoth.SearchOnly()
	InRedis  = InBoth.RedisOnly()
)

// Field spells a field of the source document, for a target's ID, Routing or Key.
func Field(path string) func(harness.Doc) string { return Prefixed("", path) }

// Prefixed is Field with a text before it, as for a target's IndexOf.
func Prefixed(prefix, path string) func(harness.Doc) string {
	return func(d harness.Doc) string { return prefix + d.Text(path) }
}

// Config is harness.World.Config with a lease that a busy machine does not lose. A test that kills or pauses a leader
// writes its own state section.
func (w World) Config(config string) {
	if !strings.Contains(config, "state:") {
		config = withSection(config, "state", "lease: 30s")
	}
	w.World.Config(config)
}

// WithImages adds source.enable_images to a config.
func WithImages(config string) string { return withSection(config, "source", "enable_images: true") }

func withSection(config, name, setting string) string {
	text := strings.TrimLeft(config, "\n")
	indent := text[:len(text)-len(strings.TrimLeft(text, "\t"))]
	return config + "\n" + indent + name + ":\n" + indent + "  " + setting
}
