package snapshot

import (
	"errors"
	"fmt"

	"github.com/driftless-sync/driftless/internal/mongoerr"
	"github.com/driftless-sync/driftless/mapping"
)

// ErrReplaced means that the collection is gone, or is no longer the one that the query's UUID names.
var ErrReplaced = errors.New("the collection was dropped or replaced")

// ErrRejected means that MongoDB refuses a mapping's filter or pipeline, whatever the documents are.
var ErrRejected = errors.New("MongoDB rejects the filter or pipeline")

func readError(ns mapping.Namespace, err error) error {
	if mongoerr.CollectionGone(err) {
		err = ErrReplaced
	}
	return fmt.Errorf("reading %s: %w", ns, err)
}
