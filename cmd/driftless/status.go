package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/driftless-sync/driftless/internal/telemetry"
	"github.com/driftless-sync/driftless/internal/wiring"
	"github.com/driftless-sync/driftless/sync"
)

func (a *app) statusCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "status",
		Short:   "Show phase, lag, progress, oplog headroom and dead letters",
		Long:    "Show the state of every target. It reads the state database, so no service needs to be running.",
		Example: "  driftless status\n  driftless status --json",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			return a.withDeployment(command, func(ctx context.Context, d *wiring.Deployment) error {
				status, err := d.Service.Status(ctx)
				if err != nil {
					return err
				}
				if status = telemetry.Redacted(status, a.redact); a.json {
					return a.printJSON(status)
				}
				return a.printStatus(status)
			})
		},
	}
	a.addJSONFlag(command)
	return command
}

func (a *app) printStatus(status sync.Status) error {
	a.printStuck(status)
	t := a.newTable("MAPPING", "SINK", "PHASE", "PROGRESS", "LAG", "DEAD LETTERS")
	for _, target := range status.Targets {
		progress := "-"
		if p := target.Progress; p != nil {
			progress = fmt.Sprintf("%d%% of %d", telemetry.Percent(p.Done, p.Total), p.Total)
		}
		phase := string(target.Phase)
		if target.Stuck != nil && target.Phase != sync.PhaseHeld {
			phase = "stuck"
		}
		t.row(target.Mapping, target.Sink, phase, progress, span(target.LagSeconds), number(target.DeadLetters))
	}
	if err := t.Flush(); err != nil {
		return err
	}

	a.printf("\n")
	leaders := map[int]string{}
	for _, p := range status.Partitions {
		leaders[p.Partition] = p.Leader
	}
	t = a.newTable("SINK", "PARTITION", "LEADER", "LAG", "OPLOG HEADROOM")
	for _, lane := range status.Lanes {
		t.row(lane.Sink, strconv.Itoa(lane.Partition), cmp.Or(leaders[lane.Partition], "nobody"),
			span(lane.LagSeconds), span(lane.OplogHeadroomSeconds))
	}
	if err := t.Flush(); err != nil {
		return err
	}

	for i, remark := range append(leaderRemarks(status), targetRemarks(status.Targets)...) {
		if i == 0 {
			a.printf("\n")
		}
		a.printf("%s\n", remark)
	}
	return nil
}

func span(seconds *float64) string {
	if seconds == nil {
		return "-"
	}
	return telemetry.Seconds(*seconds)
}

func leaderRemarks(status sync.Status) (remarks []string) {
	partitioned := len(status.Partitions) > 1
	for _, p := range status.Partitions {
		switch {
		case p.ReloadProblem != "":
			remarks = append(remarks, plain(p.Leader)+" goes on with its old config: "+plain(p.ReloadProblem))
		case p.Leader != "":
		case partitioned:
			remarks = append(remarks,
				fmt.Sprintf("Nobody runs partition %d: start `driftless run --partition %[1]d`.", p.Partition))
		default:
			remarks = append(remarks, "No service is running: start `driftless run`.")
		}
	}
	return remarks
}

func (a *app) printStuck(status sync.Status) {
	for _, lane := range status.Lanes {
		if lane.Problem == "" {
			continue
		}
		name := lane.Sink
		if len(status.Partitions) > 1 {
			name += " in partition " + strconv.Itoa(lane.Partition)
		}
		a.printFailing(name, lane.ProblemSince, lane.Problem)
	}
	for _, t := range status.Targets {
		isLanes := func(l sync.LaneStatus) bool { return l.Problem == t.Stuck.Reason }
		if t.Stuck != nil && !slices.ContainsFunc(status.Lanes, isLanes) {
			a.printFailing(plain(t.Mapping)+" in "+t.Sink, t.Stuck.Since, t.Stuck.Reason)
		}
	}
	if status.Stuck {
		a.printf("\n")
	}
}

func (a *app) printFailing(name string, since time.Time, problem string) {
	a.printf("%s has been failing for %s, stuck since %s: %s\n", name,
		telemetry.Seconds(max(0, time.Since(since).Seconds())), since.Format(time.RFC3339), plain(problem))
}

var jobTexts = map[string]string{
	"catch_up": "has changes to catch up on", "join": "is writing the parents of changed joined documents",
	"purge": "is deleting the documents of a collection", "fill": "is copying a renamed collection",
	"refill": "is filling a deleted index again",
}

func describeJob(job sync.Job) string {
	text := cmp.Or(jobTexts[job.Kind], job.Kind)
	if job.Subject != "" {
		text += " (" + plain(job.Subject) + ")"
	}
	if job.Total > 0 {
		return fmt.Sprintf("%s: %d%% of %d.", text, telemetry.Percent(job.Done, job.Total), job.Total)
	}
	return text + ": " + counted(job.Done, "document") + " so far."
}

func describeLosses(e sync.EventCounts) (text string) {
	if e.MissingImages > 0 {
		text += ", " + number(e.MissingImages) + " with null for a missing pre- or post-image"
	}
	if e.Drops > 0 {
		text += "; the documents of " + counted(e.Drops, "dropped or renamed collection") + " got none"
	}
	if e.Rewinds > 0 {
		text += "; the sink lost its latest ones " + counted(e.Rewinds, "time") + ", and got them again"
	}
	return text
}

func targetRemarks(targets []sync.TargetStatus) (remarks []string) {
	var letters int64
	for _, target := range targets {
		remark := func(text string) { remarks = append(remarks, plain(target.Mapping)+" in "+target.Sink+" "+text) }
		if e := target.Events; e != nil {
			remark("has published " + counted(e.Published, "event") + describeLosses(*e) + ".")
		}
		switch {
		case target.Phase == sync.PhaseLeft:
			remark("has left the config: `driftless retire " + plain(target.Mapping) + "` deletes its data.")
			continue
		case target.Phase == sync.PhasePaused:
			text := "is paused: `driftless resume " + plain(target.Mapping) + "` continues"
			if target.OplogHeadroomSeconds != nil {
				text += ", with " + span(target.OplogHeadroomSeconds) + " of oplog headroom"
			}
			remark(text + ".")
		case target.Phase == sync.PhaseHeld:
			remark("is held: " + plain(target.Reason))
		case target.Phase == sync.PhaseWaiting:
			remark("is waiting: " + plain(target.Reason) + ".")
		case target.Phase == sync.PhaseKept:
			remark("serves the last copy of a collection that is gone.")
		case target.Phase == sync.PhasePending && target.Reason != "":
			remark("needs a snapshot: " + plain(target.Reason))
		case target.Reason != "":
			remark("is being copied: " + plain(target.Reason))
		}
		if target.Waiting != "" {
			remark("is " + plain(target.Waiting))
		}
		for _, job := range target.Jobs {
			if target.Phase != sync.PhasePaused {
				remark(describeJob(job))
			}
		}
		if until := target.PreviousUntil; !until.IsZero() {
			remark("keeps its previous copy current until " + until.Format(time.RFC3339) + ": reverting the config serves it.")
		}
		if target.Gapped {
			remark("may have missed changes, until a new snapshot is published.")
		}
		letters += target.DeadLetters
	}
	if letters > 0 {
		remarks = append(remarks, counted(letters, "dead letter")+": see `driftless dead-letters list`.")
	}
	return remarks
}
