package drivers

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"slices"
	"testing"

	"github.com/driftless-sync/driftless/internal/check"
	"github.com/driftless-sync/driftless/internal/config"
	"github.com/driftless-sync/driftless/internal/dev/testenv"
	"github.com/driftless-sync/driftless/internal/wiring"
	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/sinks"
)

type notebook struct {
	sinks.Sink
	shelf string
}

// A type that no other package has heard of.
var notebooks = Of(
	&config.SinkType{
		Name: "notebook", Claims: "page",
		ReadSink: func(s config.Section, sink *config.Sink) {
			sink.Settings = s.Text("shelf", "name it") + s.Secret("pin")
		},
		ReadTarget: func(s config.Section, d mapping.Definition) mapping.Definition {
			d.Key, d.Format = s.Text("page", "name it"), mapping.FormatJSON
			return d
		},
	},
	func(shelf string, _ *tls.Config) (string, func(context.Context) error, error) {
		return shelf, func(context.Context) error { return nil }, nil
	},
	func(shelf, _ string) notebook { return notebook{shelf: shelf} },
	func(_ context.Context, c *check.Checker) {
		c.Add(check.OK, "notebook", "it is on "+c.Sink.Store.(notebook).shelf, "")
	},
)

func TestOneEntryAddsAType(t *testing.T) {
	list := append(slices.Clone(All), notebooks)
	cfg, err := config.Parse("test.yaml", fmt.Appendf(nil, `
source: {uri: %q}
sinks: {diary: {type: notebook, shelf: top, pin: "-0123456789"}}
mappings: {collection: a.b, notebook: {page: "p{{_id}}"}}`, testenv.FreeAddr(t)+"/?serverSelectionTimeoutMS=1"), list.Types()...)
	testenv.Must(t, err)
	d, err := wiring.Open(t.Context(), cfg, wiring.Options{OpenSink: list.Open, Log: slog.New(slog.DiscardHandler)})
	testenv.Must(t, err)
	defer d.Close()
	report := &check.Report{}
	testenv.Must(t, report.Servers(t.Context(), d, list.Check))
	report.Redact(cfg.Redact)
	if got := report.Findings[len(report.Findings)-1].Message; got != "diary: it is on top***" || cfg.Definitions("diary")[0].Key != "p{{_id}}" {
		t.Errorf("got %q and %+v", got, cfg.Definitions("diary"))
	}
}
