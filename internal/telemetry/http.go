package telemetry

import (
	"context"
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

const statusTimeout = 8 * time.Second

// Listen serves the endpoints, if the options have an address for them, until stop is called.
func (o *Observer) Listen() (stop func(), err error) {
	address := o.opts.Listen
	if address == "" {
		return func() {}, nil
	}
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
	mux.HandleFunc("GET /wait", o.serveWait)
	mux.Handle("GET /metrics", promhttp.HandlerFor(o.registry(), promhttp.HandlerOpts{
		ErrorHandling: promhttp.ContinueOnError, ErrorLog: slog.NewLogLogger(o.opts.Log.Handler(), slog.LevelWarn),
	}))
	o.routePage(mux)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", contentPolicy)
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		mux.ServeHTTP(w, r)
	})
}

func (o *Observer) serveReady(w http.ResponseWriter, _ *http.Request) {
	activity := o.activity()
	switch reasons := o.reasons(activity); {
	case len(reasons) > 0:
		writeLines(w, http.StatusServiceUnavailable, reasons...)
	case activity.Standby:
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
