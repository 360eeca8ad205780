// Polls the process, and draws the page.

import { byId, compact, element, show, span, sum, table, toned, whole } from "./dom.js";
import { plot } from "./plot.js";
import { inConfig, isBehind, isClosing, verdict } from "./verdict.js";

const POLL = 2000, TIMEOUT = 10_000, RATE_WINDOW = 20_000, MAX_FINDINGS = 6;
const PHASE_TONES = {
  tailing: "good", snapshot: "busy", publishing: "busy", pending: "busy", kept: "warn", held: "bad", stuck: "bad",
  paused: "warn", waiting: "warn",
};
const PHASE_NOTES = {
  kept: "The collection is gone. Its last copy is being served.",
  paused: "Nothing is written until it is resumed.",
  left: "No longer in the config. It stays as it is until it is retired.",
};
const JOB_NAMES = {
  catch_up: "Catching up", join: "Writing parents", purge: "Deleting", fill: "Copying", refill: "Refilling",
};

// activity comes from the process's memory and status from MongoDB, so either can fail alone and go stale.
const activity = { url: "activity.json" }, status = { url: "status.json" };
// marks holds the recent counts of each snapshot, for its rate.
const marks = new Map();

const lagTone = (lag) => (isBehind(lag, activity.value) ? "bad" : "");
const headroomTone = (...lanes) => (lanes.some((lane) => isClosing(lane, activity.value)) ? "bad" : "");
const isPartitioned = () => status.value?.partitions.length > 1;
const known = (values) => values.filter((value) => value != null);

function figures() {
  const now = activity.value?.history.at(-1), lanes = status.value?.lanes ?? [];
  const others = lanes.filter((lane) => lane.partition !== activity.value?.partition);
  const lags = known([...Object.values(now?.lag_seconds ?? {}), ...others.map((lane) => lane.lag_seconds)]);
  const lag = lags.length ? Math.max(...lags) : null;
  const headrooms = known(lanes.map((lane) => lane.oplog_headroom_seconds));
  const letters = status.value && sum(status.value.targets.filter(inConfig).map((t) => t.dead_letters));
  const limit = `limit ${span(activity.value?.max_lag_seconds)}`;
  return [
    ["Lag", span(lag), lagTone(lag), isPartitioned() ? `worst of all · ${limit}` : limit],
    ["Writes per second", now ? whole(sum(Object.values(now.writes_per_second))) : "unknown", "", "by this process"],
    ["Oplog headroom", span(headrooms.length ? Math.min(...headrooms) : null), headroomTone(...lanes),
      headrooms.length || !status.value ? "before history is lost" : "the oplog cannot be read here"],
    ["Dead letters", letters == null ? "unknown" : whole(letters), letters ? "warn" : "", "refused documents"],
  ].map(([name, value, tone, note]) => element("div", "card",
    element("dt", "", name), element("dd", `toned ${tone}`, value), element("dd", "note", note)));
}

function rateOf({ mapping, sink, progress }) {
  const key = JSON.stringify([mapping, sink, progress.generation]);
  const recent = (marks.get(key) ?? []).filter((mark) => mark.at < status.at && status.at - mark.at < RATE_WINDOW);
  marks.set(key, [...recent, { at: status.at, done: progress.done }]);
  return recent.length ? (1000 * (progress.done - recent[0].done)) / (status.at - recent[0].at) : 0;
}

function jobNote({ kind, subject, done, total }) {
  const progress = total ? `${Math.min(100, Math.floor((100 * done) / total))}% of ${whole(total)}` : `${whole(done)} so far`;
  return element("div", "note", `${[JOB_NAMES[kind] ?? kind, subject].filter(Boolean).join(" ")} · ${progress}`);
}

function detail(target) {
  const ownProblem = target.stuck && !status.value.lanes.some((lane) => lane.problem === target.stuck.reason);
  return [
    ownProblem && element("div", "", target.stuck.reason), ...phaseDetail(target),
    ...(target.phase === "paused" ? [] : target.jobs ?? []).map(jobNote),
  ];
}

function phaseDetail(target) {
  const gap = target.gapped && inConfig(target) && element("div", "toned warn", "May have missed changes.");
  if (!target.progress) {
    const text = target.waiting || target.reason || PHASE_NOTES[target.phase] || `generation ${target.generation}`;
    return [element("div", target.phase === "held" ? "" : "note", text), gap];
  }
  const { done, total } = target.progress, rate = rateOf(target);
  const percent = total ? Math.min(100, Math.floor((100 * done) / total)) : 0;
  const fill = element("div");
  fill.style.width = `${percent}%`;
  const facts = [`${percent}% of ${whole(total)}`];
  if (rate > 0) facts.push(`${whole(rate)}/s`, `${span(Math.max(0, total - done) / rate)} left`);
  if (target.reason) facts.push(target.reason);
  return [element("div", "note", facts.join(" · ")), element("div", "bar", fill), gap];
}

function renderTables({ targets, lanes, partitions, recent_dead_letters: letters }) {
  const isHeld = (t) => t.phase === "held";
  const phaseOf = (t) => (t.stuck && !isHeld(t) ? "stuck" : t.phase);
  const heldFirst = [...targets].sort((a, b) => isHeld(b) - isHeld(a) || !a.stuck - !b.stuck ||
    a.mapping.localeCompare(b.mapping));
  show("targets", table(heldFirst, "The config has no mappings.", [
    ["Mapping", "name", (t) => t.mapping],
    ["Sink", "short", (t) => t.sink],
    ["Phase", "short", (t) => element("span", `badge ${PHASE_TONES[phaseOf(t)] ?? ""}`, phaseOf(t))],
    ["Detail", "wide", detail],
    ["Lag", "number", (t) => t.lag_seconds != null && !isHeld(t) && toned(lagTone(t.lag_seconds), span(t.lag_seconds))],
    ["Dead letters", "number", (t) => toned(t.dead_letters ? "warn" : "", whole(t.dead_letters))],
  ]));
  const leaderOf = (lane) => partitions[lane.partition].leader;
  const stateOf = (lane) =>
    (!leaderOf(lane) ? ["bad", "nobody runs it"] : lane.problem ? ["bad", "failing"] : ["good", "running"]);
  show("lanes", table(lanes, "The config has no sinks.", [
    ["Sink", "name", (lane) => lane.sink],
    ...(isPartitioned() ? [["Partition", "number", (lane) => String(lane.partition)]] : []),
    ["State", "short", (lane) => element("span", `badge ${stateOf(lane)[0]}`, stateOf(lane)[1])],
    ["Detail", "wide", (lane) => [
      lane.problem && element("div", "", lane.problem),
      leaderOf(lane) && element("div", "note", `led by ${leaderOf(lane)}`),
    ]],
    ["Lag", "number", (lane) => toned(lagTone(lane.lag_seconds), span(lane.lag_seconds))],
    ["Oplog headroom", "number", (lane) => toned(headroomTone(lane), span(lane.oplog_headroom_seconds))],
  ]));
  show("letters", table(letters, "None. No document has been refused.", [
    ["Mapping", "name", (letter) => letter.mapping],
    ["Sink", "short", (letter) => letter.sink],
    ["Key", "", (letter) => element("code", "", letter.key)],
    ["Reason", "wide", (letter) => letter.reason],
    ["At", "number", (letter) => new Date(letter.at).toLocaleString([], { dateStyle: "short", timeStyle: "short" })],
  ]));
}

function render() {
  document.body.classList.toggle("unreachable", Boolean(activity.error));
  document.body.classList.toggle("outdated", Boolean(status.error));
  if (status.value) renderTables(status.value);
  show("figures", ...figures());
  if (!activity.value && !activity.error) return;

  const [tone, headline, findings] = verdict(activity, status);
  byId("verdict").className = tone;
  show("headline", headline);
  const more = findings.length - MAX_FINDINGS;
  if (more > 1) findings.splice(MAX_FINDINGS, more, `and ${more} more`);
  show("findings", ...findings.map((finding) => element("li", "", ...[finding].flat())));
  document.title = [headline, activity.value?.name, "Driftless"].filter(Boolean).join(" · ");
  if (!activity.value) return;

  const { name, version, partition, leading, standby, history } = activity.value;
  const role = leading ? "leader" : standby ? "standby" : "no lease";
  show("name", name);
  const share = isPartitioned() ? ` of partition ${partition}` : "";
  show("process", `${role}${share} · ${version}`);
  for (const id of ["lag-share", "writes-share"]) show(id, share);
  show("updated", `updated ${new Date(activity.at).toLocaleTimeString()}`);
  plot(byId("lag"), history, "lag_seconds", 2, span);
  plot(byId("writes"), history, "writes_per_second", 10, compact);
}

async function poll(source) {
  if (!document.hidden || !source.value) {
    try {
      const response = await fetch(source.url, { signal: AbortSignal.timeout(TIMEOUT) });
      const body = await response.json();
      if (!response.ok) throw new Error(body.error);
      Object.assign(source, { value: body, at: Date.now(), error: null });
    } catch (error) {
      source.error = error.message || "no answer";
    }
  }
  setTimeout(poll, POLL, source);
  render();
}

addEventListener("resize", render);
poll(activity);
poll(status);
