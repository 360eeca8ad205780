package snapshot

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/driftless-sync/driftless/mapping"
)

// ErrReplaced means that the collection is gone, or is no longer the one that the query's UUID names.
var ErrReplaced = errors.New("the collection was dropped or replaced")

// ErrRejected means that MongoDB refuses a mapping's filter or pipeline, whatever the documents are.
var ErrRejected = errors.New("MongoDB rejects the filter or pipeline")

const (
	codeNamespaceNotFound      = 26
	codeSnapshotUnavailable    = 246
	codeCollectionUUIDMismatch = 361
	codeEmptyBounds            = 51175
	codeEmptyClusteredBounds   = 6137401
)

func readError(ns mapping.Namespace, err error) error {
	if hasCode(err, codeCollectionUUIDMismatch, codeNamespaceNotFound) {
		err = ErrReplaced
	}
	return fmt.Errorf("reading %s: %w", ns, err)
}

func hasCode(err error, codes ...int32) bool {
	var failure mongo.CommandError
	return errors.As(err, &failure) && slices.Contains(codes, failure.Code)
}

// emptyBounds recognises a range whose end is not after its start, which only the server can tell.
func emptyBounds(err error) bool { return hasCode(err, codeEmptyBounds, codeEmptyClusteredBounds) }

// refusesSnapshots recognises a capped collection on MongoDB 6.0.
func refusesSnapshots(err error) bool {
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

// evaluationFault names the error if it comes from evaluating an expression. The server's own text is left out,
// because it may quote a field that the mapping excludes.
func evaluationFault(err error) (name string, ok bool) {
	var failure mongo.CommandError
	if !errors.As(err, &failure) || len(failure.Labels) > 0 || slices.Contains(serverStateCodes, failure.Code) {
		return "", false
	}
	if failure.Code < 10000 && !slices.Contains(namedEvaluationCodes, failure.Code) {
		return "", false
	}
	return strings.TrimSpace(failure.Name + " (code " + strconv.Itoa(int(failure.Code)) + ")"), true
}
