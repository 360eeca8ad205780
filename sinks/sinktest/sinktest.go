// Package sinktest checks an implementation of [sinks.Sink] against the contract, on a real store.
//
// It asserts only what the contract promises, so it passes both a sink that replaces documents in place and one that
// builds each generation beside the last. What needs a fault, such as a wiped store, is left to each sink's own tests.
package sinktest

import (
	"testing"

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
