package elasticsearch

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/driftless-sync/driftless/internal/sinkfacts"
	"github.com/driftless-sync/driftless/sinks"
)

const maxReasonBytes = 600

// failure is the error of a request or of one item of it. Without a Type it is not the server's, but as a rule a
// proxy's, which may have passed the request on.
type failure struct {
	status int
	// beforeIndex means that the item failed before it reached a shard: in its pipeline, or in a call to a model.
	beforeIndex bool
	// absent means that the server itself said that there is no such document or pipeline.
	absent bool
	// message is the explanation of a gateway, such as Amazon's.
	message string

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
	var reply struct {
		Error   failure
		Found   *bool
		Message string
	}
	_ = json.Unmarshal(body, &reply)
	f := &reply.Error
	f.status = status
	f.absent = status == http.StatusNotFound && (reply.Found != nil || string(bytes.TrimSpace(body)) == "{}")
	// Amazon quotes the session token on a later line, and a login that it cannot parse on the first.
	if f.message, _, _ = strings.Cut(reply.Message, "\n"); quotesLogin.MatchString(f.message) {
		f.message = "the Authorization header was not accepted"
	}
	return f
}

var quotesLogin = regexp.MustCompile(`(?i)authorization ?(header|[:=])|\b(basic|bearer|apikey) \S{8}`)

// kind is what a failure means to us. The status alone does not tell: a closed index is 400, and a write block 403.
type kind uint8

const (
	kindUnknown      kind = iota // the request may have been applied, or may yet be
	kindDenied                   // wrong credentials or rights
	kindGone                     // no such index or alias
	kindExists                   // the index was created before
	kindAliasMissing             // a must_exist action failed
	kindConflict                 // the document has another version
	kindBusy                     // not applied, for want of capacity
	kindBlocked                  // not applied, until the cluster or a model has recovered or is mended
	kindTooLarge                 // not applied, for its size
	kindMalformed                // not applied, because an item of the bulk is not well formed
	kindRejected                 // not applied, for what it holds
)

var kindOfType = map[string]kind{
	"security_exception":                  kindDenied,
	"index_not_found_exception":           kindGone,
	"invalid_index_name_exception":        kindGone,
	"resource_already_exists_exception":   kindExists,
	"aliases_not_found_exception":         kindAliasMissing,
	"version_conflict_engine_exception":   kindConflict,
	"action_request_validation_exception": kindMalformed,
	"fail_processor_exception":            kindRejected,
	"index_closed_exception":              kindBlocked,
	"index_create_block_exception":        kindBlocked,
	"snapshot_in_progress_exception":      kindBlocked,
	// The write can only have reached the shard before that failed, so it cannot land after a later one.
	"unavailable_shards_exception": kindBlocked,
}

// These are types, or the starts of reasons, as the servers' sources spell them. They count in a cause too, because
// the servers wrap what a mapper or a processor throws, and give most of it the status 400 or 500.
var (
	// passingCauses say that the server or a model cannot work for now.
	passingCauses = []string{
		"circuit_breaking_exception", "knn_circuit_breaker_exception", "Parsing the created knn vector fields",
		"pipeline with id [", "Pipeline processor configured for non-existent pipeline", "no write index is defined",
		"Model not ready yet", "Error communicating with remote model", "Received a server error status code",
		"Received a rate limit status code",
	}
	// nodeFailures leave the outcome open, unless they came before the item reached a shard.
	nodeFailures = []string{
		"node_closed_exception", "node_not_connected_exception", "node_disconnected_exception",
		"connect_transport_exception", "receive_timeout_transport_exception", "task_cancelled_exception",
		"rejected_execution_exception", "es_rejected_execution_exception", "process_cluster_event_timeout_exception",
	}
	// modelCalls come from a field that calls a model. That happens before indexing, though the item names its index.
	modelCalls = []string{"inference_exception", "Exception when running inference id [", "Inference id ["}
	// badDocuments are the types with which a shard says that the fault is the document's.
	badDocuments = []string{
		"mapper_parsing_exception", "document_parsing_exception", "strict_dynamic_mapping_exception",
		"routing_missing_exception", "illegal_argument_exception",
	}
)

func (f *failure) kind() kind {
	k, known := kindOfType[f.Type]
	switch {
	case k == kindGone && f.beforeIndex && !strings.Contains(f.Reason, sinkfacts.IndexMark):
		return kindBlocked // the index is one that a processor reads
	case known:
		return k
	case f.status == http.StatusRequestEntityTooLarge:
		return kindTooLarge
	case f.Type == "cluster_block_exception" && f.status < http.StatusInternalServerError,
		f.Type == "validation_exception" && strings.Contains(f.Reason, "this action would add"):
		return kindBlocked
	case f.status == http.StatusTooManyRequests && f.Type != "":
		return kindBusy
	case strings.HasPrefix(f.Reason, "required alias ["):
		return kindAliasMissing
	case f.hasCause(passingCauses), f.beforeIndex && f.hasCause(nodeFailures):
		return kindBlocked
	case f.beforeIndex:
		switch f.status {
		case http.StatusBadRequest, http.StatusUnprocessableEntity, http.StatusInternalServerError:
			return kindRejected
		}
		return kindBlocked // something that the processor calls is down, or refuses its login
	case f.status == http.StatusUnauthorized, f.status == http.StatusForbidden:
		return kindDenied
	case f.status == http.StatusBadRequest && f.Type != "":
		return kindRejected
	}
	return kindUnknown
}

// mayPass reports whether a rejected item could be the server's fault, and not the document's.
func (f *failure) mayPass() bool {
	return f.Type != "fail_processor_exception" && (f.beforeIndex || !slices.Contains(badDocuments, f.Type))
}

// hasCause looks only at the start of a reason, because the rest may quote a document.
func (f *failure) hasCause(causes []string) bool {
	return f != nil && (f.CausedBy.hasCause(causes) || slices.ContainsFunc(causes, func(cause string) bool {
		return f.Type == cause || strings.HasPrefix(f.Reason, cause)
	}))
}

func kindOf(err error) kind {
	if f, ok := errors.AsType[*failure](err); ok {
		return f.kind()
	}
	return kindUnknown
}

// isAbsent recognises the server's own answer that there is no such document or pipeline.
func isAbsent(err error) bool {
	f, ok := errors.AsType[*failure](err)
	return ok && f.absent
}

// isStarting recognises a read of a shard that is not ready yet.
func isStarting(err error) bool {
	f, ok := errors.AsType[*failure](err)
	return ok && (f.Type == "no_shard_available_action_exception" || f.Type == "illegal_index_shard_state_exception")
}

// isRejected recognises a request that the server will not take as it is.
func isRejected(err error) bool { return kindOf(err) == kindRejected || kindOf(err) == kindMalformed }

// busyf is a reason to wait.
func busyf(format string, args ...any) error {
	return fmt.Errorf("%w: %w", sinks.ErrBusy, fmt.Errorf(format, args...))
}

// busyIfBlocked turns the server's "not now" into ErrBusy.
func busyIfBlocked(err error) error {
	if k := kindOf(err); (k == kindBusy || k == kindBlocked) && !errors.Is(err, sinks.ErrBusy) {
		return busyf("%w", err)
	}
	return err
}

// text is the server's explanation, cut to a length that suits a log line or a dead letter.
func (f *failure) text() string {
	if f.Type == "" {
		text := strings.TrimSpace(fmt.Sprintf("HTTP %d %s", f.status, http.StatusText(f.status)))
		return strings.TrimSuffix(text+": "+clip(f.message, maxReasonBytes), ": ")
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
		// The server's own reason may quote a part of the credentials.
		return fmt.Sprintf("%v: the search server does not accept the credentials (%s): check api_key, username and "+
			"password, or aws in the config", sinks.ErrDenied,
			strings.TrimSuffix("HTTP 401: "+clip(f.message, maxReasonBytes), ": "))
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
