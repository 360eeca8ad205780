package telemetry

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/driftless-sync/driftless/sync"
)

var errNotInTouch = errors.New("not in touch with MongoDB yet")

// reasons is unready as it is served: redacted, and each on one line.
func (o *Observer) reasons(activity sync.Activity) []string {
	reasons := []string{}
	for _, reason := range o.unready(activity) {
		reasons = append(reasons, strings.Join(strings.Fields(o.opts.Redact(reason)), " "))
	}
	return reasons
}

// unready returns why the process is not ready, or nothing if it is.
func (o *Observer) unready(activity sync.Activity) []string {
	switch {
	case activity.Leading:
		return unreadyLeader(activity, o.opts.MaxLag)
	case activity.Problem != "":
		return []string{"can neither lead nor stand by: " + activity.Problem}
	case activity.Standby:
		return o.unreadyStandby()
	}
	return []string{errNotInTouch.Error()}
}

func (o *Observer) unreadyStandby() (reasons []string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.unreachable == nil {
		return []string{"not in touch with the sinks yet"}
	}
	for _, sink := range slices.Sorted(maps.Keys(o.unreachable)) {
		reasons = append(reasons, "this standby could not take over "+sink+": "+o.unreachable[sink])
	}
	return reasons
}

func unreadyLeader(activity sync.Activity, maxLag time.Duration) (reasons []string) {
	failing, behind := map[string]bool{}, map[string]bool{}
	for _, lane := range activity.Lanes {
		if failing[lane.Sink] = lane.Problem != ""; failing[lane.Sink] {
			reasons = append(reasons, lane.Sink+" is failing: "+lane.Problem)
		}
		if lag := lane.LagSeconds; lag != nil && *lag > maxLag.Seconds() {
			behind[lane.Sink] = true
			reasons = append(reasons, fmt.Sprintf("%s is %s behind, and http.max_lag is %s",
				lane.Sink, Seconds(*lag), Seconds(maxLag.Seconds())))
		}
	}
	for _, target := range activity.Targets {
		name, held := fmt.Sprintf("mapping %s in %s", target.Mapping, target.Sink), target.Phase == sync.PhaseHeld
		switch {
		case target.Phase == sync.PhaseLeft, target.Phase == sync.PhasePaused:
		case held && target.Generation == 0:
			reasons = append(reasons, name+" is held and not published: "+target.Reason)
		case held && target.Gapped:
			reasons = append(reasons, name+" is held and may have missed changes: "+target.Reason)
		case target.Phase == sync.PhaseWaiting && (target.Generation == 0 || target.Gapped):
			reasons = append(reasons, name+" has no current copy that serves: "+target.Reason)
		case target.Stuck != nil && !failing[target.Sink]:
			reasons = append(reasons, name+" is failing: "+target.Stuck.Reason)
		case target.Generation != 0:
			if lag := target.LagSeconds; lag != nil && *lag > maxLag.Seconds() && !behind[target.Sink] {
				reasons = append(reasons, fmt.Sprintf("%s is %s behind, and http.max_lag is %s",
					name, Seconds(*lag), Seconds(maxLag.Seconds())))
			}
		case target.Phase == sync.PhasePending && failing[target.Sink]:
			// A lane that has never reached its sink does not know what is published.
		case target.Progress != nil:
			reasons = append(reasons, fmt.Sprintf("%s is not published yet: its snapshot is at %d%%",
				name, Percent(target.Progress.Done, target.Progress.Total)))
		default:
			reasons = append(reasons, name+" is not published yet")
		}
	}
	return reasons
}
