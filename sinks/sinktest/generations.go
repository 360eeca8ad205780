package sinktest

import (
	"fmt"
	"math"

	"golang.org/x/sync/errgroup"

	"github.com/driftless-sync/driftless/sinks"
)

func twoGenerationsAreWrittenAtOnce(d *deployment) {
	w, old := d.serve(held{"changed": 3, "deleted": 3, "leftover": 3, "ahead": 1001})
	other := d.lead(1, 1, "")
	next := d.create(w, "a", 2, 1)

	// The tail keeps the old generation fresh while the new one is built.
	d.write(w, old, sinks.Applied, change{"changed", 11}, change{"deleted", 12})
	d.write(w, next, sinks.Applied, change{"changed", 11}, change{"deleted", 12})
	d.wantVisible(old, held{"changed": 11, "leftover": 3, "ahead": 1001})

	// The copy loses to the tail, but not to any version of the old generation.
	d.write(w, next, sinks.Superseded, change{"changed", 7}, change{"deleted", 7})
	d.write(other, next, sinks.Applied, change{"ahead", 7}, change{"new", 7})
	d.outcomes(other, old, change{"ahead", 1003}, change{"new", 1004})

	d.publish(w, next)
	want := held{"changed": 11, "ahead": 7, "new": 7}
	d.wantVisible(next, want)
	d.wantIntact(w, next)
	d.wantIntact(other, next)

	d.writeSwept(other, old, change{"leftover", 2001}, change{"changed", 2002}, change{"unseen", 2001})
	d.writeSwept(d.lead(0, 2, ""), old, change{"leftover", 2001}, change{"changed", 2002})
	d.wantVisible(next, want)
}

func publishNeverShowsLess(d *deployment) {
	const count = 30
	w, old := d.serve(numbered(count+5, 3))
	next := d.create(w, "a", 2, 1)
	d.wantVisible(old, numbered(count+5, 3))

	done := make(chan struct{})
	var watcher errgroup.Group
	watcher.Go(func() error {
		for {
			visible, err := d.harness.Visible(d.T, old.target)
			if err != nil {
				return err
			}
			for key := range numbered(count, 0) {
				if visible[key] == "" {
					return fmt.Errorf("users saw %d documents, and %s was not among them", len(visible), key)
				}
			}
			select {
			case <-done:
				return nil
			default:
			}
		}
	})
	// The watcher stops before Sweep, which may fail a read that began before Publish.
	func() {
		defer func() {
			close(done)
			if err := watcher.Wait(); err != nil {
				d.Error(err)
			}
		}()
		d.write(w, next, sinks.Applied, numbered(count, 5).changes()...)
		d.must(w.Publish(d.Context(), next.Generation))
	}()
	d.must(w.Sweep(d.Context(), "a", 2))
	d.wantVisible(next, numbered(count, 5))
}

func sweepLeavesOtherOwnersAlone(d *deployment) {
	neighbour := newDeployment(d.T, d.harness)
	neighbourWriter, neighbours := neighbour.serve(held{"k": 3})

	w, _ := d.serve(held{"k": 3, "leftover": 3})
	other := d.create(w, "b", 2, 1)
	d.write(w, other, sinks.Applied, change{"k", 5})
	d.publish(w, other)
	next := d.create(w, "a", 3, 1, 2)
	d.write(w, next, sinks.Applied, change{"k", 7})
	d.must(w.Publish(d.Context(), next.Generation))
	later := d.create(w, "a", 4, 1, 2, 3)
	d.write(w, later, sinks.Applied, change{"k", 7})

	d.must(w.Sweep(d.Context(), "a", 3))
	d.wantVisible(next, held{"k": 7})
	d.write(w, later, sinks.Superseded, change{"k", 5})
	d.write(w, other, sinks.Applied, change{"more", 9})
	d.wantVisible(other, held{"k": 5, "more": 9})
	neighbour.write(neighbourWriter, neighbours, sinks.Applied, change{"more", 9})
	neighbour.wantVisible(neighbours, held{"k": 3, "more": 9})
}

func retiredOwnerCanComeBack(d *deployment) {
	w, retired := d.serve(held{"old": 3})
	for range 2 {
		d.must(w.Sweep(d.Context(), "a", math.MaxInt64))
	}
	d.writeSwept(w, retired, change{"late", 5})
	// A store may answer with an error for a target that no longer exists.
	if visible, _ := d.harness.Visible(d.T, retired.target); len(visible) > 0 {
		d.Fatalf("users still see %v", visible)
	}
	if highest := d.survey(0).Generation; highest > 1 {
		d.Fatalf("Survey found generation %d, which was never created", highest)
	}

	w = d.lead(0, 2, "")
	next := d.create(w, "a", 2)
	d.write(w, next, sinks.Applied, change{"new", 3})
	d.publish(w, next)
	d.wantVisible(next, held{"new": 3})
}

func everyStepCanBeRepeated(d *deployment) {
	ctx := d.Context()
	d.serve(held{"leftover": 3})
	next := d.define("a", 2)
	create := func(w sinks.Writer) { d.must(w.Create(ctx, next.Generation, []int64{1, 2})) }
	term, echo := int64(1), ""
	for _, step := range []func(sinks.Writer){
		create,
		func(w sinks.Writer) { d.write(w, next, sinks.Applied, change{"k", 5}) },
		create,
		func(w sinks.Writer) { d.must(w.Publish(ctx, next.Generation)) },
		func(w sinks.Writer) { d.must(w.Sweep(ctx, "a", 2)) },
		func(w sinks.Writer) { echo = "done"; d.must(w.Echo(ctx, echo)) },
	} {
		// Twice in one term, and again after a crash.
		term++
		w := d.lead(0, term, echo)
		step(w)
		step(w)
		term++
		step(d.lead(0, term, echo))
	}
	w := d.lead(0, term, echo)
	d.write(w, next, sinks.Applied, change{"more", 7})
	d.wantIntact(w, next)
	d.wantVisible(next, held{"k": 5, "more": 7})
}
