package elasticsearch

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/driftless-sync/driftless/sinks"
)

const maxReasonBytes = 600

// failure is the server's error for a request or for one item of it.
type failure struct {
	status int
	// beforeIndex means that the item failed before it reached an index, and so in its pipeline.
	beforeIndex bool

	Type     string   `json:"type"`
	Reason   string   `json:"reason"`
	CausedBy *failure `json:"caused_by"`
	Header   struct {
		// Processor is set by Elasticsearch when an ingest processor failed.
		Processor json.RawMessage `json:"processor_type"`
	} `json:"header"`
}

// parseFailure never quotes a body of another shape: a proxy's error page may repeat the request's headers.
func parseFailure(status int, body []byte) *failure {
	var reply struct{ Error failure }
	_ = json.Unmarshal(body, &reply)
	reply.Error.status = status
	return &reply.Error
}

// kind is what a failure means to us. The status alone does not tell: a closed index is 400, and a write block 403.
type kind uint8

const (
	kindUnknown      kind = iota // the request may have been applied, or may yet be
	kindDenied                   // wrong credentials or rights
	kindGone                     // no such index or alias
	kindAbsent                   // no such document or pipeline
	kindExists                   // the index was created before
	kindAliasMissing             // a must_exist action failed
	kindConflict                 // the document has another version
	kindBusy                     // not applied, for want of capacity
	kindBlocked                  // not applied, until somebody mends the cluster
	kindTooLarge                 // not applied, for its size
	kindMalformed                // not applied, because an item of the bulk is not well formed
	kindRejected                 // not applied, and never will be
)

func (f *failure) kind() kind {
	switch f.Type {
	case "security_exception":
		return kindDenied
	case "index_not_found_exception", "invalid_index_name_exception":
		return kindGone
	case "resource_already_exists_exception":
		return kindExists
	case "aliases_not_found_exception":
		return kindAliasMissing
	case "version_conflict_engine_exception":
		return kindConflict
	case "action_request_validation_exception":
		return kindMalformed
	case "index_closed_exception", "index_create_block_exception":
		return kindBlocked
	case "cluster_block_exception":
		if f.status < http.StatusInternalServerError {
			return kindBlocked
		}
	}
	switch {
	case f.status == http.StatusTooManyRequests:
		return kindBusy
	case f.status == http.StatusRequestEntityTooLarge:
		return kindTooLarge
	case f.says("required alias ["):
		return kindAliasMissing
	case f.says("pipeline with id ["), f.says("Pipeline processor configured for non-existent pipeline"),
		f.says("no write index is defined"),
		f.Type == "validation_exception" && strings.Contains(f.Reason, "this action would add"):
		return kindBlocked
	case f.Header.Processor != nil, f.beforeIndex, f.Type == "fail_processor_exception":
		// A processor's own failure may have any status up to 500. Beyond that, something that it calls is down.
		if f.status == http.StatusBadRequest || f.status == http.StatusInternalServerError {
			return kindRejected
		}
		return kindBlocked
	case f.status == http.StatusUnauthorized, f.status == http.StatusForbidden:
		return kindDenied
	case f.status == http.StatusNotFound && f.Type == "":
		return kindAbsent
	case f.status == http.StatusBadRequest && f.Type != "":
		return kindRejected
	}
	return kindUnknown
}

// says looks only at the start of the reason, because the rest may quote a document.
func (f *failure) says(start string) bool { return strings.HasPrefix(f.Reason, start) }

func kindOf(err error) kind {
	if f, ok := errors.AsType[*failure](err); ok {
		return f.kind()
	}
	return kindUnknown
}

// isStarting recognises a read of a shard that is not ready yet.
func isStarting(err error) bool {
	f, ok := errors.AsType[*failure](err)
	return ok && (f.Type == "no_shard_available_action_exception" ||
		f.status == http.StatusNotFound && f.Type == "illegal_index_shard_state_exception")
}

// text is the server's explanation, cut to a length that suits a log line or a dead letter.
func (f *failure) text() string {
	if f.Type == "" {
		return strings.TrimSpace(fmt.Sprintf("HTTP %d %s", f.status, http.StatusText(f.status)))
	}
	text := f.Type + ": " + clip(f.Reason, maxReasonBytes*2/3)
	if f.CausedBy != nil && !strings.Contains(f.Reason, f.CausedBy.Reason) {
		text += ": " + f.CausedBy.Reason
	}
	return clip(text, maxReasonBytes)
}

func clip(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit], "") + "..."
}

func (f *failure) Error() string {
	switch {
	case f.status == http.StatusUnauthorized:
		// The server's reason may quote a part of the credentials.
		return sinks.ErrDenied.Error() + ": the search server does not accept the credentials (HTTP 401): " +
			"check api_key, username and password, or aws under sinks.elasticsearch"
	case f.kind() == kindDenied:
		return fmt.Sprintf("%v: %s: grant the privileges listed in docs/privileges.md", sinks.ErrDenied, f.text())
	}
	return "the search server answered " + f.text()
}

func (f *failure) Is(target error) bool { return target == sinks.ErrDenied && f.kind() == kindDenied }

// fencedIfGone is for requests that went through a term's alias.
func fencedIfGone(err error) error {
	if kindOf(err) == kindGone {
		return fmt.Errorf("%w: its write alias is gone, so another leader took over or the index was deleted",
			sinks.ErrFenced)
	}
	return err
}
