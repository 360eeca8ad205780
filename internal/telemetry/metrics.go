package telemetry

import (
	"runtime"
	"strconv"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"github.com/driftless-sync/driftless/sync"
)

type metric struct {
	desc *prometheus.Desc
	kind prometheus.ValueType
}

// define makes a counter if the name ends in _total, and otherwise a gauge.
func define(name, help string, labels ...string) metric {
	m := metric{prometheus.NewDesc("driftless_"+name, help, labels, nil), prometheus.GaugeValue}
	if strings.HasSuffix(name, "_total") {
		m.kind = prometheus.CounterValue
	}
	return m
}

var (
	buildInfo  = define("build_info", "Always 1.", "version", "go_version")
	leader     = define("leader", "1 while this process leads its partition.")
	ready      = define("ready", "1 while /readyz answers 200.")
	unattended = define("unattended_partitions", "Partitions that no process leads.")

	lag      = define("lag_seconds", "How far the sink is behind the source.", "sink")
	headroom = define("oplog_headroom_seconds", "Oplog before the sink's position. At 0, history is lost.", "sink")
	failing  = define("sink_failing", "1 while an error keeps the sink from being synced.", "sink")
	events   = define("events_total", "Change events read.", "sink")
	unknown  = define("unknown_events_total", "Change events skipped for their unknown type.", "sink")
	writes   = define("writes_total", "Writes, by result: upserted, deleted or superseded.", "sink", "result")
	skipped  = define("skipped_writes_total", "Updates that changed nothing which a mapping uses.", "sink")
	retries  = define("retries_total", "Retries of one write, or of the whole stream after an error.", "sink", "kind")
	copied   = define("copied_documents_total", "Documents written by snapshots.", "sink")
	refused  = define("refused_documents_total", "Times that a document became a dead letter.", "sink")
	started  = define("snapshots_total", "Snapshots started, by cause.", "sink", "cause")

	phase       = define("mapping_phase", "1 for the phase that the target is in.", "mapping", "sink", "phase")
	held        = define("mapping_held", "1 while the target needs a person.", "mapping", "sink")
	gapped      = define("mapping_gapped", "1 while what readers see may have missed changes.", "mapping", "sink")
	stuck       = define("mapping_stuck", "1 while the target's writes do not get through.", "mapping", "sink")
	targetLag   = define("mapping_lag_seconds", "How far the target is behind the source.", "mapping", "sink")
	targetRoom  = define("mapping_oplog_headroom_seconds", "Oplog before the target's position.", "mapping", "sink")
	jobs        = define("jobs", "Long work on the target that runs or waits, by kind.", "mapping", "sink", "kind")
	jobsDone    = define("job_documents", "Documents that those jobs have gone through.", "mapping", "sink", "kind")
	progress    = define("snapshot_progress_ratio", "How far a running snapshot is, from 0 to 1.", "mapping", "sink")
	deadLetters = define("dead_letters", "Documents that are absent because they were refused.", "mapping", "sink")

	published = define("published_events_total", "Changes that an entry has published.", "mapping", "sink")
	losses    = define("event_losses_total",
		"Dropped collections, missing pre- or post-images, and times that the sink lost an entry's latest events.",
		"mapping", "sink", "kind")

	modelCalls  = define("embedding_calls_total", "Calls to a model, by result: ok or failed.", "model", "result")
	modelTexts  = define("embedded_texts_total", "Texts that a model has embedded.", "model")
	modelTokens = define("embedding_tokens_total", "Tokens that a model's server has counted.", "model")
	modelHits   = define("embedding_cache_hits_total", "Texts whose vector was stored, and so cost no call.", "model")

	differences = define("verify_differences", "What the last scheduled verification found.", "mapping", "sink", "kind")
	drifted     = define("drift_documents", "Differences left after the last scheduled verification.", "mapping", "sink")
	verifiedAt  = define("verify_last_success_timestamp_seconds", "When every target was last verified.")
	verifyFails = define("verify_failures_total", "Scheduled verifications that did not cover every target.")
)

func (o *Observer) registry() *prometheus.Registry {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	labels := prometheus.Labels{"deployment": o.label(o.opts.Deployment), "partition": strconv.Itoa(o.opts.Partition)}
	prometheus.WrapRegistererWith(labels, registry).MustRegister(collector{o})
	return registry
}

func (o *Observer) label(text string) string {
	return strings.ToValidUTF8(o.opts.Redact(text), "\uFFFD")
}

// collector is unchecked, in the client's terms: which metrics there are depends on the moment.
type collector struct{ *Observer }

func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	emit := emitter(func(m metric, value float64, labels ...string) {
		for i, text := range labels {
			labels[i] = c.label(text)
		}
		out <- prometheus.MustNewConstMetric(m.desc, m.kind, value, labels...)
	})
	activity := c.activity()
	c.mu.Lock()
	status, stale, drift := c.status, c.stale, c.drift
	c.mu.Unlock()

	emit(buildInfo, 1, c.opts.Version, runtime.Version())
	emit(leader, truth(activity.Leading))
	emit(ready, truth(len(c.unready(activity)) == 0))
	if !stale && len(status.Partitions) > 0 {
		var count float64
		for _, p := range status.Partitions {
			count += truth(p.Leader == "" && (p.Partition != c.opts.Partition || !activity.Leading))
		}
		emit(unattended, count)
	}
	for _, lane := range activity.Lanes {
		emit.lane(lane)
	}
	for _, m := range activity.Models {
		emit.model(m)
	}
	for _, t := range status.Targets {
		if t.Phase != sync.PhaseLeft {
			emit(deadLetters, float64(t.DeadLetters), t.Mapping, t.Sink)
		}
		if t.OplogHeadroomSeconds != nil && !stale {
			emit(targetRoom, *t.OplogHeadroomSeconds, t.Mapping, t.Sink)
		}
	}
	targets := status.Targets
	if activity.Leading {
		targets = activity.Targets
	}
	for _, t := range targets {
		emit.target(t)
	}
	if c.opts.Schedule.Every > 0 {
		emit.drift(drift)
	}
}

type emitter func(m metric, value float64, labels ...string)

func (emit emitter) lane(l sync.LaneActivity) {
	if l.LagSeconds != nil {
		emit(lag, *l.LagSeconds, l.Sink)
	}
	if l.OplogHeadroomSeconds != nil {
		emit(headroom, *l.OplogHeadroomSeconds, l.Sink)
	}
	emit(failing, truth(l.Problem != ""), l.Sink)
	emit(events, float64(l.Events), l.Sink)
	emit(unknown, float64(l.UnknownEvents), l.Sink)
	emit(writes, float64(l.Upserts), l.Sink, "upserted")
	emit(writes, float64(l.Deletes), l.Sink, "deleted")
	emit(writes, float64(l.Superseded), l.Sink, "superseded")
	emit(skipped, float64(l.Skipped), l.Sink)
	emit(retries, float64(l.Deferred), l.Sink, "write")
	emit(retries, float64(l.Restarts), l.Sink, "stream")
	emit(copied, float64(l.Copied), l.Sink)
	emit(refused, float64(l.DeadLetters), l.Sink)
	for cause, count := range l.Snapshots {
		emit(started, float64(count), l.Sink, cause)
	}
}

func (emit emitter) model(m sync.ModelCounters) {
	name := m.Model.Name
	if m.Model.Dimensions > 0 {
		name += "/" + strconv.Itoa(m.Model.Dimensions)
	}
	emit(modelCalls, float64(m.Calls), name, "ok")
	emit(modelCalls, float64(m.FailedCalls), name, "failed")
	emit(modelTexts, float64(m.Texts), name)
	emit(modelTokens, float64(m.Tokens), name)
	emit(modelHits, float64(m.CacheHits), name)
}

func (emit emitter) target(t sync.TargetStatus) {
	emit(phase, 1, t.Mapping, t.Sink, string(t.Phase))
	if t.Phase == sync.PhaseLeft {
		return
	}
	emit(held, truth(t.Phase == sync.PhaseHeld), t.Mapping, t.Sink)
	emit(gapped, truth(t.Gapped), t.Mapping, t.Sink)
	emit(stuck, truth(t.Stuck != nil), t.Mapping, t.Sink)
	if t.LagSeconds != nil {
		emit(targetLag, *t.LagSeconds, t.Mapping, t.Sink)
	}
	if e := t.Events; e != nil {
		emit(published, float64(e.Published), t.Mapping, t.Sink)
		emit(losses, float64(e.Drops), t.Mapping, t.Sink, "drop")
		emit(losses, float64(e.MissingImages), t.Mapping, t.Sink, "missing_image")
		emit(losses, float64(e.Rewinds), t.Mapping, t.Sink, "rewind")
	}
	count, done := map[string]float64{}, map[string]float64{}
	for _, job := range t.Jobs {
		count[job.Kind]++
		done[job.Kind] += float64(job.Done)
	}
	for kind := range count {
		emit(jobs, count[kind], t.Mapping, t.Sink, kind)
		emit(jobsDone, done[kind], t.Mapping, t.Sink, kind)
	}
	if p := t.Progress; p != nil {
		emit(progress, min(1, float64(p.Done)/float64(max(1, p.Total))), t.Mapping, t.Sink)
	}
}

func (emit emitter) drift(d drift) {
	emit(verifyFails, float64(d.failures))
	if !d.finishedAt.IsZero() {
		emit(verifiedAt, float64(d.finishedAt.Unix()))
	}
	for _, r := range d.results {
		emit(drifted, float64(r.Remaining), r.Mapping, r.Sink)
		emit(differences, float64(r.Missing), r.Mapping, r.Sink, "missing")
		emit(differences, float64(r.Stale), r.Mapping, r.Sink, "stale")
		emit(differences, float64(r.Extra), r.Mapping, r.Sink, "extra")
		emit(differences, float64(r.Duplicates), r.Mapping, r.Sink, "duplicate")
	}
}

func truth(b bool) float64 {
	if b {
		return 1
	}
	return 0
}
