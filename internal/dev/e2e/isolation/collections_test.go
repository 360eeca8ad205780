package isolation

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/driftless-sync/driftless/internal/dev/e2e/drill"
	"github.com/driftless-sync/driftless/internal/dev/e2e/harness"
)

const underWildcard = `
mappings:
  - name: items
    collection: %name%.c*
    elasticsearch: {index: "%name%-items", id: "{{$collection}}:{{_id}}"}
    redis: {key: "%name%:items:{{$collection}}:{{_id}}"}
`

func collected(collections ...string) harness.Target {
	target := drill.InBoth
	target.Collections, target.ID = collections, func(d harness.Doc) string { return d.Collection + ":" + d.Text("_id") }
	target.Key = target.ID
	return target
}

func TestDropOrRenameUnderAWildcardTouchesOnlyThatCollection(t *testing.T) {
	t.Parallel()
	w := drill.New(t, underWildcard)
	written, target := countWrites(w), collected("c1", "c2", "c3", "c4", "c5", "c6")
	for _, name := range target.Collections[:5] {
		w.Insert(name, drill.Numbered(1, 10)...)
	}
	w.Once()
	for _, step := range []struct {
		name   string
		do     func()
		writes int
	}{
		{"a drop", func() { w.Drop("c1") }, 10},
		{"a rename", func() { w.Rename("c2", "c6") }, 20},
		{"a rename out of the mapping", func() { w.Rename("c3", "archive") }, 10},
		{"a name that is used again", func() { w.Drop("c4"); w.Insert("c4", `{"_id": 11}`) }, 11},
	} {
		written.take()
		step.do()
		drill.Snapshots(t, w.Once().Stderr)
		drill.Equal(t, "writes for "+step.name, written.take(), map[string]int{"items": step.writes})
		w.AssertExact(target)
	}
	w.MustRun("verify")
}

func TestDropAndRenameNeedNoRebuildWithThreePartitions(t *testing.T) {
	t.Parallel()
	w := drill.New(t, underWildcard+"partitions: 3")
	target := collected("c1", "c2", "c3", "c4")
	for _, name := range target.Collections[:3] {
		w.Insert(name, drill.Numbered(1, 20)...)
	}
	w.MustRun("run", "--once", "--partition", "0")
	w.Drop("c1")
	w.Insert("c1", drill.Numbered(15, 25)...)
	w.Rename("c2", "c4")
	w.Delete("c4", 1)
	drill.Snapshots(t, w.MustRun("run", "--once", "--partition", "0").Stderr)
	w.AssertExact(target)
}

func TestCopyEndsWhileScratchCollectionsComeAndGo(t *testing.T) {
	t.Parallel()
	w := drill.New(t, underWildcard+"snapshot: {rate: 50}")
	w.Insert("c1", drill.Numbered(1, 100)...)
	made := 0
	_, stop := w.Repeat(func(ctx context.Context) error {
		made++
		_, err := w.Collection(fmt.Sprint("c_scratch", made%3)).InsertOne(ctx, bson.M{"_id": made})
		return errors.Join(err, w.Collection(fmt.Sprint("c_scratch", (made+1)%3)).Drop(ctx))
	})
	service := w.Serve(2)
	stop()
	w.AwaitExact(collected("c1", "c_scratch0", "c_scratch1", "c_scratch2"))
	drill.Snapshots(t, service.Stop().Stderr, firsts(2)...)
}
