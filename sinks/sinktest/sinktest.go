// Package sinktest checks an implementation of [sinks.Sink] against the contract, on a real store.
//
// It asserts only what the contract promises, so it passes both a sink that replaces documents in place and one that
// builds each generation beside the last. What needs a fault, such as a wiped store, is left to each sink's own tests.
package sinktest

import (
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/driftless-sync/driftless/mapping"
	"github.com/driftless-sync/driftless/sinks"
)

// Harness connects the suite to one kind of sink. Its functions are called from parallel tests.
//
// A target is what one mapping fills, such as an index or a key prefix. The names of deployments and targets are
// unique, hold only a-z and 0-9, and none is the start of another of its kind. A target's name starts with that of its
// deployment, so the cleanup that NewSink registers can go by prefix.
type Harness struct {
	// NewSink returns the sink of a deployment. It may be called again for the same one, as by a second process.
	NewSink func(t *testing.T, deployment string) sinks.Sink
	// Definition returns a mapping that stores JSON bodies in the target as they are.
	Definition func(target string) mapping.Definition
	// Location returns where that mapping puts the document with the given key.
	Location func(target, key string) mapping.Location
	// Visible returns the bodies, by the key given to Location, that users see in a published target. It must see every
	// acknowledged write (refresh, if the store needs it), and is also called while Publish runs.
	Visible func(t *testing.T, target string) (map[string]string, error)
}

// Run runs the suite as parallel subtests of t. The tests of [sinks.Reader] run if the sink is one.
func Run(t *testing.T, harness Harness) {
	t.Helper()
	for name, test := range map[string]func(*deployment){
		"HighestVersionWinsInAnyOrder":        highestVersionWinsInAnyOrder,
		"DeleteIsRemembered":                  deleteIsRemembered,
		"EqualVersionIsAppliedAgain":          equalVersionIsAppliedAgain,
		"NeighbouringVersionsStayApart":       neighbouringVersionsStayApart,
		"ResultsFollowTheOrderOfWrites":       resultsFollowTheOrderOfWrites,
		"RacingWritersLeaveTheHighestVersion": racingWritersLeaveTheHighestVersion,
		"AwkwardKeysStayData":                 awkwardKeysStayData,
		"LaterTermFencesEveryMethod":          laterTermFencesEveryMethod,
		"PartitionsHaveTheirOwnTerms":         partitionsHaveTheirOwnTerms,
		"LeadReturnsTheLastEcho":              leadReturnsTheLastEcho,
		"SurveyFindsTheHighestNumbers":        surveyFindsTheHighestNumbers,
		"TwoGenerationsAreWrittenAtOnce":      twoGenerationsAreWrittenAtOnce,
		"PublishNeverShowsLess":               publishNeverShowsLess,
		"SweepSparesOthers":                   sweepLeavesOtherOwnersAlone,
		"RetiredOwnerCanComeBack":             retiredOwnerCanComeBack,
		"EveryStepCanBeRepeated":              everyStepCanBeRepeated,
		"ReaderComparesContent":               readerComparesContent,
		"ReaderListsWhatIsHeld":               readerListsWhatIsHeld,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(newDeployment(t, harness))
		})
	}
}

// deployment is the fixture of one test. Its helpers end the test when something fails.
type deployment struct {
	*testing.T
	harness Harness
	name    string
	sink    sinks.Sink
}

func newDeployment(t *testing.T, harness Harness) *deployment {
	name := "t" + strings.ToLower(rand.Text()[:10])
	return &deployment{T: t, harness: harness, name: name, sink: harness.NewSink(t, name)}
}

// generation is a sinks.Generation that knows its target.
type generation struct {
	sinks.Generation
	target string
	locate func(target, key string) mapping.Location
}

// change is a write to a key of any target. Odd versions are upserts.
type change struct {
	key     string
	version sinks.Version
}

// held is the version of the document under each key.
type held map[string]sinks.Version

// body differs between versions, so that what users see tells which write won.
func body(version sinks.Version) string { return fmt.Sprintf(`{"version":"v%d"}`, version) }

func (g generation) location(key string) mapping.Location { return g.locate(g.target, key) }

func (g generation) writes(changes ...change) []sinks.Write {
	writes := make([]sinks.Write, len(changes))
	for i, c := range changes {
		writes[i] = sinks.Write{Location: g.location(c.key), Version: c.version}
		if !c.version.IsDelete() {
			writes[i].Body = []byte(body(c.version))
		}
	}
	return writes
}

func (h held) changes() []change {
	changes := make([]change, 0, len(h))
	for key, version := range h {
		changes = append(changes, change{key, version})
	}
	return changes
}

func numbered(count int, version sinks.Version) held {
	documents := held{}
	for i := range count {
		documents[fmt.Sprint("k", i)] = version
	}
	return documents
}

func (d *deployment) must(err error) {
	d.Helper()
	if err != nil {
		d.Fatal(err)
	}
}

func (d *deployment) equal(what string, want, got any) {
	d.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		d.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

// lead begins a term from a new sink, as another process would, and checks the echo that it finds.
func (d *deployment) lead(partition int, term int64, wantEcho string) sinks.Writer {
	d.Helper()
	writer, echoes, err := d.harness.NewSink(d.T, d.name).Lead(d.Context(), partition, term)
	d.must(err)
	d.equal("echoes", []string{wantEcho}, echoes)
	return writer
}

// define describes a generation of the owner, whose name is one letter.
func (d *deployment) define(owner string, number int64) generation {
	target := d.name + owner
	return generation{
		Generation: sinks.Generation{Owner: owner, Number: number, Definition: d.harness.Definition(target)},
		target:     target,
		locate:     d.harness.Location,
	}
}

func (d *deployment) create(w sinks.Writer, owner string, number int64, live ...int64) generation {
	d.Helper()
	g := d.define(owner, number)
	d.must(w.Create(d.Context(), g.Generation, append(slices.Clone(live), number)))
	return g
}

// publish makes a generation serve, and sweeps those before it.
func (d *deployment) publish(w sinks.Writer, g generation) {
	d.Helper()
	d.must(w.Publish(d.Context(), g.Generation))
	d.must(w.Sweep(d.Context(), g.Owner, g.Number))
}

// serve leads term 1 of partition 0 and publishes generation 1 of owner "a" with the documents.
func (d *deployment) serve(documents held) (sinks.Writer, generation) {
	d.Helper()
	w := d.lead(0, 1, "")
	g := d.create(w, "a", 1)
	d.write(w, g, sinks.Applied, documents.changes()...)
	d.publish(w, g)
	return w, g
}

func (d *deployment) outcomes(w sinks.Writer, g generation, changes ...change) []sinks.Outcome {
	d.Helper()
	if len(changes) == 0 {
		return nil
	}
	results, err := w.Write(d.Context(), g.Generation, g.writes(changes...))
	d.must(err)
	d.equal("number of results", len(changes), len(results))
	outcomes := make([]sinks.Outcome, len(results))
	for i, result := range results {
		if result.Outcome == sinks.Refused || result.Outcome == sinks.Deferred {
			d.Fatalf("the write to %q was not taken: %s", changes[i].key, result.Reason)
		}
		outcomes[i] = result.Outcome
	}
	return outcomes
}

func (d *deployment) write(w sinks.Writer, g generation, want sinks.Outcome, changes ...change) {
	d.Helper()
	d.equal("outcomes", slices.Repeat([]sinks.Outcome{want}, len(changes)), d.outcomes(w, g, changes...))
}

// writeSwept writes to a swept generation, which a sink may answer in either of two ways.
func (d *deployment) writeSwept(w sinks.Writer, g generation, changes ...change) {
	d.Helper()
	results, err := w.Write(d.Context(), g.Generation, g.writes(changes...))
	if errors.Is(err, sinks.ErrFenced) {
		return
	}
	d.must(err)
	d.equal("results", slices.Repeat([]sinks.Result{{Outcome: sinks.Superseded}}, len(changes)), results)
}

func (d *deployment) wantVisible(g generation, want held) {
	d.Helper()
	visible, err := d.harness.Visible(d.T, g.target)
	d.must(err)
	bodies := map[string]string{}
	for key, version := range want {
		bodies[key] = body(version)
	}
	d.equal("what users see", bodies, visible)
}

func (d *deployment) wantIntact(w sinks.Writer, g generation) {
	d.Helper()
	wiped, err := w.Check(d.Context(), []sinks.Generation{g.Generation})
	d.must(err)
	d.equal("wiped generations", []int64{}, wiped)
}
