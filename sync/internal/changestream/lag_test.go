package changestream

import (
	"testing"
	"testing/synctest"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
)

func TestAnEmptyBatchOfMongosDoesNotMeanCaughtUp(t *testing.T) {
	for name, c := range map[string]struct {
		empty, sharded bool
		// These are in seconds: the lag so far, how far the token is behind the server, and the lag that follows.
		before, behind, want int
	}{
		"events":                          {before: 1, behind: 30, want: 30},
		"events through mongos":           {sharded: true, before: 1, behind: 30, want: 30},
		"a replica set has no more":       {empty: true, before: 30, behind: 9},
		"shards have not begun to answer": {empty: true, sharded: true, before: 30, behind: 30, want: 30},
		"shards are scanning":             {empty: true, sharded: true, before: 30, behind: 20, want: 20},
		"shards have no more":             {empty: true, sharded: true, before: 30},
		"an idle cluster's time moves on": {empty: true, sharded: true, behind: 10},
		"the token is ahead of the reply": {behind: -1},
	} {
		synctest.Test(t, func(t *testing.T) {
			previous, token := time.Now().Add(-time.Duration(c.before)*time.Second), bson.Timestamp{T: uint32(100 - c.behind)}
			lag := time.Since(currentAt(previous, token, bson.Timestamp{T: 100}, c.empty, c.sharded))
			if lag != time.Duration(c.want)*time.Second {
				t.Errorf("%s: the lag is %s, not %d s", name, lag, c.want)
			}
		})
	}
}
