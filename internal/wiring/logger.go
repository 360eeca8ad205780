package wiring

import (
	"io"
	"log/slog"
	"time"

	"github.com/driftless-sync/driftless/internal/config"
)

// NewLogger passes every text through the config's redaction, whichever library it came from.
func NewLogger(cfg *config.Config, out io.Writer) *slog.Logger {
	opts := &slog.HandlerOptions{Level: cfg.Log.Level, ReplaceAttr: func(_ []string, attr slog.Attr) slog.Attr {
		switch value := attr.Value.Any().(type) {
		case error:
			return slog.String(attr.Key, cfg.Redact(value.Error()))
		case string:
			return slog.String(attr.Key, cfg.Redact(value))
		case time.Duration:
			return slog.String(attr.Key, value.String())
		}
		return attr
	}}
	if cfg.Log.Format == "json" {
		return slog.New(slog.NewJSONHandler(out, opts))
	}
	return slog.New(slog.NewTextHandler(out, opts))
}
