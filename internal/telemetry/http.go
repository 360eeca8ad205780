package telemetry

import (
	"context"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"
)

//go:embed page
var page embed.FS

const (
	// contentPolicy lets the page load only its own files, and makes the browser refuse to turn any string into markup.
	contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
		"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
	statusTimeout = 8 * time.Second
)

// Listen serves the endpoints on an address until stop is called.
func (o *Observer) Listen(address string) (stop func(), err error) {
	listener, err := net.Listen("tcp", address)
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, fmt.Errorf("http.listen: %s is already in use: stop what listens there, or choose another port; "+
			"a standby or another partition on the same host needs a port of its own", address)
	}
	if err != nil {
		return nil, fmt.Errorf("http.listen: %w; give an address of this host and a port that this user may open", err)
	}
	server := &http.Server{
		Handler: o.handler(), ErrorLog: slog.NewLogLogger(o.opts.Log.Handler(), slog.LevelWarn),
		ReadTimeout: 10 * time.Second, WriteTimeout: 30 * time.Second, IdleTimeout: 2 * time.Minute,
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			o.opts.Log.Error("the HTTP server has stopped", "error", err)
		}
	}()
	o.opts.Log.Info("serving status and metrics", "url", "http://"+listener.Addr().String()+"/")
	return func() {
		_ = server.Close()
		<-done
	}, nil
}

func (o *Observer) handler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { writeLines(w, http.StatusOK, "ok") })
	mux.HandleFunc("GET /readyz", o.serveReady)
	mux.HandleFunc("GET /status.json", o.serveStatus)
	mux.HandleFunc("GET /activity.json", o.serveActivity)
	mux.Handle("GET /metrics", promhttp.HandlerFor(o.registry(), promhttp.HandlerOpts{
		ErrorHandling: promhttp.ContinueOnError, ErrorLog: slog.NewLogLogger(o.opts.Log.Handler(), slog.LevelWarn),
	}))
	// The types are spelt out because the host's table of them may be wrong, and nosniff would then block the file.
	for _, file := range []struct{ pattern, name, kind string }{
		{"/{$}", "index.html", "text/html"}, {"/page.css", "page.css", "text/css"},
		{"/icon.svg", "icon.svg", "image/svg+xml"},
		{"/page.js", "page.js", "text/javascript"}, {"/plot.js", "plot.js", "text/javascript"},
	} {
		mux.HandleFunc("GET "+file.pattern, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", file.kind+"; charset=utf-8")
			http.ServeFileFS(w, r, page, "page/"+file.name)
		})
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", contentPolicy)
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		mux.ServeHTTP(w, r)
	})
}

func (o *Observer) serveReady(w http.ResponseWriter, _ *http.Request) {
	switch report := o.report(); {
	case len(report.Reasons) > 0:
		writeLines(w, http.StatusServiceUnavailable, report.Reasons...)
	case report.Standby:
		writeLines(w, http.StatusOK, "ready (standby)")
	default:
		writeLines(w, http.StatusOK, "ready")
	}
}

func (o *Observer) serveStatus(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), statusTimeout)
	defer cancel()
	status, err := o.readStatus(ctx)
	if errors.Is(err, context.DeadlineExceeded) && ctx.Err() != nil {
		err = fmt.Errorf("MongoDB did not answer within %s", statusTimeout)
	}
	if err != nil {
		writeJSON(w, http.StatusServiceUnavailable, map[string]string{"error": o.opts.Redact(err.Error())})
		return
	}
	writeJSON(w, http.StatusOK, status)
}

// report is what the status page needs beyond /status.json. It is no contract with anyone else.
type report struct {
	Name      string `json:"name"`
	Version   string `json:"version"`
	Partition int    `json:"partition"`
	Leading   bool   `json:"leading"`
	Standby   bool   `json:"standby"`
	// Reasons says why the process is not ready, each on one line.
	Reasons       []string `json:"reasons"`
	MaxLagSeconds float64  `json:"max_lag_seconds"`
	Drift         int64    `json:"drift"`
	History       []point  `json:"history"`
}

func (o *Observer) report() report {
	activity := o.activity()
	r := report{
		Name: o.opts.Redact(o.opts.Deployment), Version: o.opts.Version, Partition: o.opts.Partition,
		Leading: activity.Leading, Standby: activity.Standby, Reasons: []string{}, MaxLagSeconds: o.opts.MaxLag.Seconds(),
	}
	for _, reason := range unready(activity, o.opts.MaxLag) {
		r.Reasons = append(r.Reasons, strings.Join(strings.Fields(o.opts.Redact(reason)), " "))
	}
	return r
}

func (o *Observer) serveActivity(w http.ResponseWriter, _ *http.Request) {
	r := o.report()
	r.History = o.history.all()
	o.mu.Lock()
	for _, result := range o.drift.results {
		r.Drift += result.Remaining
	}
	o.mu.Unlock()
	writeJSON(w, http.StatusOK, r)
}

func writeLines(w http.ResponseWriter, code int, lines ...string) {
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.WriteHeader(code)
	_, _ = io.WriteString(w, strings.Join(lines, "\n")+"\n")
}

func writeJSON(w http.ResponseWriter, code int, value any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(value) // fails only if the client has gone
}
