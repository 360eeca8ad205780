package telemetry

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/driftless-sync/driftless/sync"
)

const defaultWait, longestWait = 30 * time.Second, 10 * time.Minute

func (o *Observer) serveWait(w http.ResponseWriter, r *http.Request) {
	query, err := url.ParseQuery(r.URL.RawQuery)
	timeout := defaultWait
	if err == nil && query.Has("timeout") {
		timeout, err = time.ParseDuration(query.Get("timeout"))
	}
	if err != nil || timeout <= 0 || timeout > longestWait {
		writeLines(w, http.StatusBadRequest, "the query is mapping=NAME&timeout=5s, with a timeout of up to 10m")
		return
	}
	// The server's own limit is for the endpoints that answer at once.
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(timeout + statusTimeout))
	ctx, cancel := context.WithTimeout(r.Context(), timeout)
	defer cancel()
	code := http.StatusServiceUnavailable
	switch err = o.service().Wait(ctx, sync.Selection{Mappings: query["mapping"], Sink: query.Get("sink")}); {
	case err == nil:
		writeLines(w, http.StatusOK, "ok")
		return
	case errors.Is(err, sync.ErrUsage):
		code = http.StatusNotFound
	case errors.Is(err, sync.ErrTooManyWaits):
		code = http.StatusTooManyRequests
	case ctx.Err() != nil:
		code, err = http.StatusGatewayTimeout, fmt.Errorf("timed out after %s: /status.json says what is behind", timeout)
	}
	writeLines(w, code, o.opts.Redact(err.Error()))
}
