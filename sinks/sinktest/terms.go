package sinktest

import (
	"errors"
	"math"

	"github.com/driftless-sync/driftless/sinks"
)

func (d *deployment) wantFenced(method string, err error) {
	d.Helper()
	if !errors.Is(err, sinks.ErrFenced) {
		d.Errorf("%s in an earlier term returned %v, want ErrFenced", method, err)
	}
}

func (d *deployment) survey(partition int) sinks.Survey {
	d.Helper()
	survey, err := d.sink.Survey(d.Context(), partition)
	d.must(err)
	return survey
}

func laterTermFencesEveryMethod(d *deployment) {
	ctx := d.Context()
	_, serving := d.serve(held{"kept": 3})
	// 9 sorts after 10 as text.
	old := d.lead(0, 9, "")
	building := d.create(old, "a", 2, 1)
	d.must(old.Echo(ctx, "before"))
	current := d.lead(0, 10, "before")

	for _, g := range []generation{serving, building} {
		_, err := old.Write(ctx, g.Generation, g.writes(change{"late", 5}))
		d.wantFenced("an upsert", err)
		_, err = old.Write(ctx, g.Generation, g.writes(change{"kept", 6}))
		d.wantFenced("a delete", err)
		d.wantFenced("Publish", old.Publish(ctx, g.Generation))
	}
	d.wantFenced("Create", old.Create(ctx, d.define("a", 3).Generation, []int64{1, 3}))
	d.wantFenced("Sweep", old.Sweep(ctx, "a", 1))
	d.wantFenced("Sweep", old.Sweep(ctx, "a", math.MaxInt64))
	d.wantFenced("Echo", old.Echo(ctx, "late"))
	_, err := old.Check(ctx, []sinks.Generation{serving.Generation})
	d.wantFenced("Check", err)
	_, _, err = d.sink.Lead(ctx, 0, 9)
	d.wantFenced("Lead", err)

	d.wantVisible(serving, held{"kept": 3})
	d.equal("survey", sinks.Survey{Term: 10, Generation: 2}, d.survey(0))
	d.write(current, serving, sinks.Applied, change{"kept", 5}, change{"late", 3})
	d.write(current, building, sinks.Applied, change{"kept", 5}, change{"late", 3})
	d.wantIntact(current, serving)
	d.wantIntact(current, building)
	d.lead(0, 11, "before")
}

func partitionsHaveTheirOwnTerms(d *deployment) {
	ctx := d.Context()
	// One leads before the generation exists and one after, and the number of one starts with that of the other.
	early := d.lead(1, 7, "")
	first, g := d.serve(nil)
	late := d.lead(10, 3, "")
	d.write(early, g, sinks.Applied, change{"early", 3})
	d.write(late, g, sinks.Applied, change{"late", 3})
	d.must(first.Echo(ctx, "zero"))
	d.must(early.Echo(ctx, "one"))
	d.must(late.Echo(ctx, "ten"))

	successor := d.lead(1, 8, "one")
	_, err := early.Write(ctx, g.Generation, g.writes(change{"early", 9}))
	d.wantFenced("Write", err)
	d.write(successor, g, sinks.Applied, change{"early", 5})
	d.write(first, g, sinks.Applied, change{"first", 5})

	first = d.lead(0, 2, "zero")
	d.publish(first, g)
	d.write(late, g, sinks.Applied, change{"late", 5})
	d.wantIntact(late, g)
	d.must(late.Echo(ctx, "ten again"))
	d.wantVisible(g, held{"first": 5, "early": 5, "late": 5})
}

func leadReturnsTheLastEcho(d *deployment) {
	const awkward = "a \"b\"\n{é}*"
	w := d.lead(0, 1, "")
	d.must(w.Echo(d.Context(), "first"))
	d.must(w.Echo(d.Context(), awkward))
	if echoer, ok := d.sink.(sinks.Echoer); ok {
		for partition, want := range []string{awkward, ""} {
			echo, err := echoer.Echo(d.Context(), partition)
			d.must(err)
			d.equal("the echo without a term", want, echo)
		}
	}
	d.lead(0, 2, awkward)
	w = d.lead(0, 3, awkward)
	d.must(w.Echo(d.Context(), "third"))
	d.lead(0, 4, "third")
	newDeployment(d.T, d.harness).lead(0, 1, "")
}

func surveyFindsTheHighestNumbers(d *deployment) {
	d.equal("survey of nothing", sinks.Survey{}, d.survey(0))
	w := d.lead(0, 12, "")
	d.lead(1, 40, "")
	d.equal("survey without generations", sinks.Survey{Term: 12}, d.survey(0))

	d.create(w, "a", 10)
	d.create(w, "b", 9, 10)
	d.equal("survey of partition 0", sinks.Survey{Term: 12, Generation: 10}, d.survey(0))
	d.equal("survey of partition 1", sinks.Survey{Term: 40, Generation: 10}, d.survey(1))
	d.equal("survey of a partition never led", sinks.Survey{Generation: 10}, d.survey(2))
	d.equal("survey of another deployment", sinks.Survey{}, newDeployment(d.T, d.harness).survey(0))
	d.must(w.Echo(d.Context(), "still leading"))
}
