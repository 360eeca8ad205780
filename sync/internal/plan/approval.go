package plan

import (
	"fmt"
	"strings"

	"github.com/driftless-sync/driftless/internal/state"
	"github.com/driftless-sync/driftless/mapping"
)

// Replaced returns the serving generation if another that is not yet published has a different definition, or nil.
func Replaced(target *state.Target, g *state.Generation) *state.Generation {
	serving := target.Published()
	if serving == nil || g.Stage >= state.Sweeping || Equivalent(serving.Definition, g.Definition) {
		return nil
	}
	return serving
}

// GuardsSize reports whether a generation must be compared with the serving one before it is published.
func GuardsSize(target *state.Target, g *state.Generation) bool {
	serving, limit := Replaced(target, g), target.Definition.MaxShrink
	return serving != nil && (limit == nil || *limit < 100) &&
		serving.Definition.Format != mapping.FormatNone && g.Definition.Format != mapping.FormatNone
}

// WhyAwait returns why a complete generation waits for a person, or nil. before and after count documents where it
// GuardsSize, and are otherwise zero.
func WhyAwait(target *state.Target, g *state.Generation, before, after int64) *state.Approval {
	limit := target.Definition.MaxShrink
	shrunk := func(why string) *state.Approval {
		const format = "the changed mapping leaves %d of %d documents, %s"
		return &state.Approval{Shrunk: true, Text: fmt.Sprintf(format, after, before, why)}
	}
	switch {
	case g.Permits.Publish || g.Restores > 0:
	case limit == nil && after == 0 && before > 0:
		return shrunk("which is none at all")
	case limit != nil && float64(before-after)*100 > *limit*float64(before):
		return shrunk(fmt.Sprintf("and max_shrink is %g%%", *limit))
	case target.Definition.ManualPublish && !onlyMends(target, g):
		return &state.Approval{Text: "the mapping has publish: manual"}
	}
	return nil
}

// onlyMends reports whether a generation repairs the copy that a person has already accepted.
func onlyMends(target *state.Target, g *state.Generation) bool {
	serving := target.Published()
	return serving != nil && serving.Gap != nil && Equivalent(serving.Definition, g.Definition)
}

// Advice says why a generation waits, and what a person can do.
func Advice(name string, awaits *state.Approval) string {
	text := "the new copy is not published, because " + awaits.Text + ". "
	switch {
	case strings.Contains(awaits.Name, "*"):
		text += "Search it as " + awaits.Name + " with expand_wildcards=all. "
	case awaits.Name != "":
		text += "Search it as " + awaits.Name + ". "
	}
	return text + "Publish it with `driftless publish " + name + "`, or revert the config"
}
