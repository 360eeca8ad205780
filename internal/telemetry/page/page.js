// Names, keys and reasons come from users' data. They enter the page only as text nodes.

import { plot } from "./plot.js";

const POLL = 2000, TIMEOUT = 10_000, RATE_WINDOW = 20_000;
const PHASE_TONES = {
  tailing: "good", snapshot: "busy", publishing: "busy", pending: "busy", kept: "warn", held: "bad",
};
const PHASE_NOTES = {
  kept: "The collection is gone. Its last copy is being served.",
  left: "No longer in the config. It stays as it is until it is retired.",
};

// activity comes from the process's memory and status from MongoDB, so either can fail alone and go stale.
const activity = { url: "activity.json" }, status = { url: "status.json" };
// marks holds the recent counts of each snapshot, for its rate.
const marks = new Map();

const byId = (id) => document.getElementById(id);
const whole = (n) => Math.round(n).toLocaleString("en");
const compact = (n) =>
  n.toLocaleString("en", { notation: "compact", maximumFractionDigits: n < 10 || n >= 1000 ? 1 : 0 });
const counted = (n, noun) => `${whole(n)} ${noun}${n === 1 ? "" : "s"}`;
const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);
const toned = (tone, text) => element("span", `toned ${tone}`, text);

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.filter(Boolean));
  return node;
}

// show leaves alone what has not changed, so that text can be selected and screen readers stay quiet.
function show(id, ...children) {
  const old = byId(id), fresh = old.cloneNode();
  fresh.append(...children);
  if (!fresh.isEqualNode(old)) old.replaceChildren(...fresh.childNodes);
}

function span(seconds) {
  if (seconds == null) return "unknown";
  if (seconds < 9.95) return `${+seconds.toFixed(1)}s`;
  const n = Math.round(seconds);
  for (const [size, unit, part, partUnit] of [[86400, "d", 3600, "h"], [3600, "h", 60, "m"], [60, "m", 1, "s"]]) {
    const rest = Math.floor((n % size) / part);
    if (n >= size) return `${Math.floor(n / size)}${unit}${rest ? ` ${rest}${partUnit}` : ""}`;
  }
  return `${n}s`;
}

// table takes columns as [heading, class, cell].
function table(rows, whenEmpty, columns) {
  if (rows.length === 0) return element("p", "note", whenEmpty);
  const cells = (row) => columns.map(([heading, className, content]) => {
    const cell = element("td", className, ...[content(row)].flat());
    cell.dataset.label = heading;
    return cell;
  });
  const headings = columns.map(([heading, kind]) => element("th", kind === "name" ? "" : kind, heading));
  return element("table", "",
    element("thead", "", element("tr", "", ...headings)),
    element("tbody", "", ...rows.map((row) => element("tr", "", ...cells(row)))));
}

const lagTone = (lag) => (lag > activity.value?.max_lag_seconds ? "bad" : "");
const isClosing = (lane) => lane.oplog_headroom_seconds != null && lagTone(lane.lag_seconds) !== "" &&
  lane.oplog_headroom_seconds < 3 * lane.lag_seconds;

// concerns lists what deserves a look although it does not make this process unready.
function concerns({ partitions, lanes, targets }) {
  const { leading, partition, drift } = activity.value;
  const found = partitions.filter((p) => !p.leader).map((p) => `Nobody runs partition ${p.partition}.`);
  for (const lane of lanes) {
    const name = partitions.length > 1 ? `${lane.sink} in partition ${lane.partition}` : lane.sink;
    if (isClosing(lane)) found.push(`${name} has only ${span(lane.oplog_headroom_seconds)} of oplog headroom.`);
    if (leading && lane.partition === partition) continue;
    if (lane.problem) found.push(`${name} is failing: ${lane.problem}`);
    else if (lagTone(lane.lag_seconds)) found.push(`${name} is ${span(lane.lag_seconds)} behind.`);
  }
  const held = targets.filter((t) => t.phase === "held").length;
  const gapped = targets.filter((t) => t.gapped && t.phase !== "held" && t.phase !== "left").length;
  if (held) found.push(`${counted(held, "target")} held: the reasons are under Mappings.`);
  if (gapped) found.push(`${counted(gapped, "target")} may have missed changes, until a new snapshot is published.`);
  if (drift) found.push(`Verification found ${counted(drift, "difference")}: run driftless verify --repair.`);
  return found;
}

function verdict() {
  if (activity.error) return ["bad", "Driftless does not answer", [activity.error]];
  const { reasons, standby } = activity.value;
  const others = status.error ? [`The state cannot be read: ${status.error}`] : status.value ? concerns(status.value) : [];
  if (reasons.length > 0) return ["bad", "Not ready", [...reasons, ...others]];
  if (others.length > 0) return ["warn", "Needs attention", others];
  if (standby) return ["busy", "Standby", ["Another process leads. This one is ready to take over."]];
  const targets = (status.value?.targets ?? []).filter((t) => t.phase !== "left");
  const copying = targets.filter((t) => PHASE_TONES[t.phase] === "busy").length;
  const letters = sum(targets.map((t) => t.dead_letters));
  return ["good", "In sync", [[
    "Every target is published and up to date.",
    copying ? `${counted(copying, "rebuild")} under way.` : "",
    letters ? `${counted(letters, "document")} refused: see the dead letters.` : "",
  ].join(" ").trim()]];
}

function figures() {
  const now = activity.value?.history.at(-1), lanes = status.value?.lanes ?? [];
  const lags = Object.values(now?.lag_seconds ?? {}), lag = lags.length ? Math.max(...lags) : null;
  const headrooms = lanes.map((lane) => lane.oplog_headroom_seconds).filter((seconds) => seconds != null);
  const letters = status.value && sum(status.value.targets.filter((t) => t.phase !== "left").map((t) => t.dead_letters));
  return [
    ["Lag", span(lag), lagTone(lag), `limit ${span(activity.value?.max_lag_seconds)}`],
    ["Writes per second", now ? whole(sum(Object.values(now.writes_per_second))) : "unknown", "", "by this process"],
    ["Oplog headroom", span(headrooms.length ? Math.min(...headrooms) : null), lanes.some(isClosing) ? "bad" : "",
      headrooms.length || !status.value ? "before history is lost" : "the oplog cannot be read here"],
    ["Dead letters", letters == null ? "unknown" : whole(letters), letters ? "warn" : "", "refused documents"],
  ].map(([name, value, tone, note]) =>
    element("div", "card", element("dt", "", name), element("dd", `toned ${tone}`, value), element("dd", "note", note)));
}

function rateOf({ mapping, sink, progress }) {
  const key = JSON.stringify([mapping, sink, progress.generation]);
  const recent = (marks.get(key) ?? []).filter((mark) => mark.at < status.at && status.at - mark.at < RATE_WINDOW);
  marks.set(key, [...recent, { at: status.at, done: progress.done }]);
  return recent.length ? (1000 * (progress.done - recent[0].done)) / (status.at - recent[0].at) : 0;
}

function detail(target) {
  const gap = target.gapped && target.phase !== "left" && element("div", "toned warn", "May have missed changes.");
  if (!target.progress) {
    const text = target.reason || PHASE_NOTES[target.phase] || `generation ${target.generation}`;
    return [element("div", target.phase === "held" ? "" : "note", text), gap];
  }
  const { done, total } = target.progress, rate = rateOf(target);
  const percent = total ? Math.min(100, Math.floor((100 * done) / total)) : 0;
  const fill = element("div");
  fill.style.width = `${percent}%`;
  const facts = [`${percent}% of ${whole(total)}`];
  if (rate > 0) facts.push(`${whole(rate)}/s`, `${span(Math.max(0, total - done) / rate)} left`);
  return [element("div", "note", [...facts, target.reason].filter(Boolean).join(" · ")), element("div", "bar", fill), gap];
}

function renderTables({ targets, lanes, partitions, recent_dead_letters: letters }) {
  const byMapping = [...targets].sort((a, b) => a.mapping.localeCompare(b.mapping));
  show("targets", table(byMapping, "The config has no mappings.", [
    ["Mapping", "name", (t) => t.mapping],
    ["Sink", "short", (t) => t.sink],
    ["Phase", "short", (t) => element("span", `badge ${PHASE_TONES[t.phase] ?? ""}`, t.phase)],
    ["Detail", "wide", detail],
    ["Lag", "number", (t) => t.lag_seconds != null && toned(lagTone(t.lag_seconds), span(t.lag_seconds))],
    ["Dead letters", "number", (t) => toned(t.dead_letters ? "warn" : "", whole(t.dead_letters))],
  ]));
  const leaderOf = (lane) => partitions.find((p) => p.partition === lane.partition)?.leader;
  const stateOf = (lane) =>
    (!leaderOf(lane) ? ["bad", "nobody runs it"] : lane.problem ? ["bad", "failing"] : ["good", "running"]);
  show("lanes", table(lanes, "The config has no sinks.", [
    ["Sink", "name", (lane) => lane.sink],
    ...(partitions.length > 1 ? [["Partition", "number", (lane) => String(lane.partition)]] : []),
    ["State", "short", (lane) => element("span", `badge ${stateOf(lane)[0]}`, stateOf(lane)[1])],
    ["Detail", "wide", (lane) => [
      lane.problem && element("div", "", lane.problem),
      leaderOf(lane) && element("div", "note", `led by ${leaderOf(lane)}`),
    ]],
    ["Lag", "number", (lane) => toned(lagTone(lane.lag_seconds), span(lane.lag_seconds))],
    ["Oplog headroom", "number", (lane) => toned(isClosing(lane) ? "bad" : "", span(lane.oplog_headroom_seconds))],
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

  const [tone, headline, findings] = verdict();
  byId("verdict").className = tone;
  show("headline", headline);
  show("findings", ...findings.map((text) => element("li", "", text)));
  document.title = [headline, activity.value?.name, "Driftless"].filter(Boolean).join(" · ");
  if (!activity.value) return;

  const { name, version, partition, leading, standby, history } = activity.value;
  const role = leading ? "leader" : standby ? "standby" : "no lease";
  show("name", name);
  show("process", `${role}${status.value?.partitions.length > 1 ? ` of partition ${partition}` : ""} · ${version}`);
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
