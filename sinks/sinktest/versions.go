package sinktest

import (
	"fmt"
	"math"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/driftless-sync/driftless/sinks"
)

func highestVersionWinsInAnyOrder(d *deployment) {
	w, g := d.serve(nil)
	// Each key gets one order of one set of versions. The first set ends in an upsert, the second in a delete.
	orders := map[string][3]sinks.Version{}
	want := held{}
	for _, v := range [][3]sinks.Version{{9, 10, 11}, {9, 11, 12}} {
		for _, p := range [][3]int{{0, 1, 2}, {0, 2, 1}, {1, 0, 2}, {1, 2, 0}, {2, 0, 1}, {2, 1, 0}} {
			key := fmt.Sprintf("%d-%d-%d", v[p[0]], v[p[1]], v[p[2]])
			orders[key] = [3]sinks.Version{v[p[0]], v[p[1]], v[p[2]]}
			if !v[2].IsDelete() {
				want[key] = v[2]
			}
		}
	}
	highest := held{}
	for step := range 3 {
		var changes []change
		var outcomes []sinks.Outcome
		for key, order := range orders {
			outcome := sinks.Superseded
			if order[step] > highest[key] {
				outcome, highest[key] = sinks.Applied, order[step]
			}
			changes, outcomes = append(changes, change{key, order[step]}), append(outcomes, outcome)
		}
		d.equal("outcomes", outcomes, d.outcomes(w, g, changes...))
	}
	d.wantVisible(g, want)
}

func deleteIsRemembered(d *deployment) {
	w, g := d.serve(held{"written": 3})
	d.write(w, g, sinks.Applied, change{"written", 10}, change{"unwritten", 10})
	d.wantIntact(w, g)

	w = d.lead(0, 2, "")
	d.publish(w, g)
	d.write(w, g, sinks.Superseded, change{"written", 9}, change{"unwritten", 9})
	d.wantVisible(g, nil)

	d.write(w, g, sinks.Applied, change{"written", 11}, change{"unwritten", 11})
	d.wantVisible(g, held{"written": 11, "unwritten": 11})
}

func equalVersionIsAppliedAgain(d *deployment) {
	w, g := d.serve(held{"gone": 3})
	for range 2 {
		d.write(w, g, sinks.Applied, change{"kept", 5}, change{"gone", 6})
	}
	d.wantVisible(g, held{"kept": 5})
}

// Neighbours above 2^53 are equal as doubles, and others differ in their number of digits or across a word boundary.
func neighbouringVersionsStayApart(d *deployment) {
	want := held{}
	for _, v := range []sinks.Version{101, 1<<31 + 1, 1<<32 + 1, 1<<53 + 1, 1<<62 + 1, math.MaxInt64 - 2} {
		want[fmt.Sprint(v)] = v
	}
	shifted := func(by sinks.Version) []change {
		changes := want.changes()
		for i := range changes {
			changes[i].version += by
		}
		return changes
	}
	w, g := d.serve(want)
	d.write(w, g, sinks.Superseded, shifted(-1)...)
	d.write(w, g, sinks.Superseded, shifted(-2)...)
	d.wantVisible(g, want)
	d.write(w, g, sinks.Applied, shifted(1)...)
	d.write(w, g, sinks.Superseded, shifted(0)...)
	d.wantVisible(g, nil)
	d.write(w, g, sinks.Applied, shifted(2)...)
}

func resultsFollowTheOrderOfWrites(d *deployment) {
	const count = 1100
	want := numbered(count, 11)
	w, g := d.serve(want)
	var changes []change
	var outcomes []sinks.Outcome
	for i := range count {
		c := change{fmt.Sprint("k", i), 9 + sinks.Version(i%5)}
		outcome := sinks.Applied
		switch {
		case c.version < 11:
			outcome = sinks.Superseded
		case c.version.IsDelete():
			delete(want, c.key)
		default:
			want[c.key] = c.version
		}
		changes, outcomes = append(changes, c), append(outcomes, outcome)
	}
	d.equal("outcomes", outcomes, d.outcomes(w, g, changes...))
	d.wantVisible(g, want)
}

func racingWritersLeaveTheHighestVersion(d *deployment) {
	const writers, keys, highest = 4, 20, 41
	w, g := d.serve(nil)
	var group errgroup.Group
	for first := range sinks.Version(writers) {
		group.Go(func() error {
			for version := 2 + first; version <= highest; version += writers {
				writes := g.writes(numbered(keys, version).changes()...)
				if _, err := w.Write(d.Context(), g.Generation, writes); err != nil {
					return err
				}
			}
			return nil
		})
	}
	// Writes in flight must not be mistaken for lost ones.
	group.Go(func() error { return w.Echo(d.Context(), "during") })
	group.Go(func() error {
		_, err := w.Check(d.Context(), []sinks.Generation{g.Generation})
		return err
	})
	d.must(group.Wait())
	d.must(w.Echo(d.Context(), "after"))
	d.wantVisible(g, numbered(keys, highest))
}

func awkwardKeys() held {
	documents := held{}
	for i, key := range []string{
		"a", "A", "a b", " a", "*", "a,b", "a/b", "..", "../_search", "?x=1#y", "%2F", "a+b", "<a>", "_all", "-a",
		`"`, `\`, "'", "a\nb", "a\r\nb", "\t", "\x00", "\u2028", "é", "e\u0301", "日本語", "😀", "{", "}", "{}", "{a}",
		"}{a}", "{a}{b}", "a}b", "1", "01", "1.0", "null", `{"delete":{"_id":"a"}}`, strings.Repeat("x", 512),
	} {
		documents[key] = sinks.Version(2*i + 1)
	}
	return documents
}

func awkwardKeysStayData(d *deployment) {
	documents := awkwardKeys()
	w, g := d.serve(documents)
	d.wantVisible(g, documents)

	var deletes []change
	for key := range documents {
		if key != "a" {
			deletes = append(deletes, change{key, 1000})
		}
	}
	d.write(w, g, sinks.Applied, deletes...)
	d.wantVisible(g, held{"a": documents["a"]})
}
