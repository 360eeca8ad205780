// Package mongoerr says what an error of MongoDB means. What to do about it is for the caller to decide.
package mongoerr

import (
	"errors"
	"slices"
	"strconv"
	"strings"

	"go.mongodb.org/mongo-driver/v2/mongo"
)

const (
	codeUnauthorized           = 13
	codeAuthenticationFailed   = 18
	codeNamespaceNotFound      = 26
	codeSnapshotUnavailable    = 246
	codeChangeStreamFatal      = 280
	codeHistoryLost            = 286
	codeCollectionUUIDMismatch = 361
	codeAtlasError             = 8000
	codeEmptyBounds            = 51175
	codeEmptyClusteredBounds   = 6137401
)

func hasCode(err error, codes ...int) bool {
	failure, ok := errors.AsType[mongo.ServerError](err)
	return ok && slices.ContainsFunc(codes, failure.HasErrorCode)
}

// FailedLogin goes by the text too, because the driver hides the server's error when the handshake fails.
func FailedLogin(err error) bool {
	if err == nil {
		return false
	}
	says := func(text string) bool { return strings.Contains(err.Error(), text) }
	return hasCode(err, codeAuthenticationFailed) || says("(AuthenticationFailed)") ||
		says("bad auth") && (hasCode(err, codeAtlasError) || says("AtlasError"))
}

// Unauthorized means that the user lacks a right. Atlas has one code for all that it refuses, so its text must tell.
func Unauthorized(err error) bool {
	return hasCode(err, codeUnauthorized) || hasCode(err, codeAtlasError) && strings.Contains(err.Error(), "not allowed")
}

// HistoryLost means that a change stream's position has left the oplog.
func HistoryLost(err error) bool { return hasCode(err, codeHistoryLost) }

// ForeignToken means that a change stream does not contain its resume token.
func ForeignToken(err error) bool { return hasCode(err, codeChangeStreamFatal) }

// CollectionGone means that the collection does not exist, or no longer has the UUID that was asked for.
func CollectionGone(err error) bool {
	return hasCode(err, codeNamespaceNotFound, codeCollectionUUIDMismatch)
}

// EmptyBounds means that a range's end is not after its start, which only the server can tell.
func EmptyBounds(err error) bool { return hasCode(err, codeEmptyBounds, codeEmptyClusteredBounds) }

// RefusesSnapshots recognises a capped collection on MongoDB 6.0.
func RefusesSnapshots(err error) bool {
	return hasCode(err, codeSnapshotUnavailable) && strings.Contains(err.Error(), "capped")
}

// Expressions fail with a few named codes, and otherwise with the number of an assertion. The second list holds the
// codes in that range which are about the server and not about the data.
var (
	namedEvaluationCodes = []int32{2, 9, 14, 15, 31, 52, 57, 146, 168, 241, 292, 4568}
	serverStateCodes     = []int32{
		10058, 10107, 11600, 11601, 11602, 12586, 12587, 13297, 13388, 13435, 13436, 14031, 46841, 50915,
	}
)

// EvaluationFault names the error if it comes from evaluating an expression. The server's own text is left out,
// because it may quote a field that the mapping excludes.
func EvaluationFault(err error) (name string, ok bool) {
	failure, ok := errors.AsType[mongo.CommandError](err)
	if !ok || len(failure.Labels) > 0 || slices.Contains(serverStateCodes, failure.Code) {
		return "", false
	}
	if failure.Code < 10000 && !slices.Contains(namedEvaluationCodes, failure.Code) {
		return "", false
	}
	return strings.TrimSpace(failure.Name + " (code " + strconv.Itoa(int(failure.Code)) + ")"), true
}

// MayPass reports whether the same read is worth sending again at once. One that timed out has had its time.
func MayPass(err error) bool {
	_, fault := EvaluationFault(err)
	_, fromServer := errors.AsType[mongo.ServerError](err)
	return fromServer && !fault && !mongo.IsTimeout(err) &&
		!CollectionGone(err) && !EmptyBounds(err) && !RefusesSnapshots(err) && !FailedLogin(err) && !Unauthorized(err)
}
