// What the facts mean: one headline, and what a person should know or do.

import { counted, element, span, sum } from "./dom.js";

const isCopying = (target) => ["pending", "snapshot", "publishing"].includes(target.phase);
export const inConfig = (target) => target.phase !== "left";
export const isBehind = (lag, activity) => lag > activity?.max_lag_seconds;
// The oplog window is lag plus headroom, so it is closing once the lag is a quarter of it.
export const isClosing = ({ lag_seconds: lag, oplog_headroom_seconds: headroom }, activity) =>
  headroom != null && isBehind(lag, activity) && headroom < 3 * lag;

const command = (words) => element("code", "", `driftless ${words}`);

function unattended(partitions) {
  const numbers = partitions.filter((p) => !p.leader).map((p) => p.partition);
  if (numbers.length === 0) return [];
  if (partitions.length === 1) return ["No process leads."];
  const several = numbers.length > 1;
  return [[
    `Nobody runs partition${several ? "s" : ""} ${numbers.join(", ")}: start `,
    command(`run --partition ${several ? "K" : numbers[0]}`), several ? " for each." : ".",
  ]];
}

const laneName = (lane, partitions) =>
  (partitions.length > 1 ? `${lane.sink} in partition ${lane.partition}` : lane.sink);

function stuck({ lanes, partitions, targets }) {
  const finding = (name, since, problem) =>
    `${name} is stuck since ${new Date(since).toLocaleString([], { dateStyle: "short", timeStyle: "medium" })}: ${problem}`;
  const alone = targets.filter((t) => t.stuck && !lanes.some((lane) => lane.problem === t.stuck.reason));
  return [
    ...lanes.filter((l) => l.problem).map((l) => finding(laneName(l, partitions), l.problem_since, l.problem)),
    ...alone.map((t) => finding(`${t.mapping} in ${t.sink}`, t.stuck.since, t.stuck.reason)),
  ];
}

// concerns lists what deserves a look although it does not make this process unready.
function concerns({ partitions, lanes, targets }, activity) {
  const found = unattended(partitions);
  for (const lane of lanes) {
    const name = laneName(lane, partitions);
    if (isClosing(lane, activity)) {
      found.push(`${name} has only ${span(lane.oplog_headroom_seconds)} of oplog headroom.`);
    }
    const ours = activity.leading && lane.partition === activity.partition;
    if (ours || !partitions[lane.partition].leader) continue;
    if (!lane.problem && isBehind(lane.lag_seconds, activity)) found.push(`${name} is ${span(lane.lag_seconds)} behind.`);
  }
  // A leader gives the others as reasons.
  const held = targets.filter((t) => t.phase === "held" && (!activity.leading || (t.generation && !t.gapped))).length;
  const gapped = targets.filter((t) => t.gapped && t.phase !== "held" && inConfig(t)).length;
  if (held) found.push(`${counted(held, "target")} held: the remedy is under Mappings.`);
  const paused = targets.filter((t) => t.phase === "paused").length;
  if (paused) found.push([`${counted(paused, "target")} paused: `, command("resume MAPPING"), " continues."]);
  const waiting = targets.filter((t) => t.phase === "waiting").length;
  if (waiting) found.push([`${counted(waiting, "target")} waiting for `, command("publish MAPPING"), "."]);
  for (const p of partitions.filter((p) => p.reload_problem)) {
    found.push(`${p.leader} goes on with its old config: ${p.reload_problem}`);
  }
  if (gapped) found.push(`${counted(gapped, "target")} may have missed changes, until a new snapshot is published.`);
  if (activity.drift) {
    const advice = command(activity.repairable ? "verify --repair" : "verify");
    found.push([`Verification found ${counted(activity.drift, "difference")}: run `, advice, "."]);
  }
  return found;
}

// verdict returns a tone, a headline and findings. A finding is a text, or a list of texts and elements.
export function verdict(activity, status) {
  if (activity.error) return ["bad", "Driftless does not answer", [activity.error]];
  const { reasons, standby, first_snapshot: firstSnapshot } = activity.value;
  const targets = (status.value?.targets ?? []).filter(inConfig), copying = targets.filter(isCopying);
  let others = status.value ? concerns(status.value, activity.value) : [];
  if (status.error) others = [`The state cannot be read: ${status.error}`];

  if (!status.error && status.value?.stuck) {
    // The reasons name the same problems, without their time.
    const rest = reasons.filter((reason) => !status.value.lanes.some((l) => reason.includes(`${l.sink} is failing: `)));
    return ["bad", "Stuck", [...stuck(status.value), ...others, ...rest]];
  }
  if (firstSnapshot && others.length === 0) return ["busy", "Taking the first snapshot", reasons];
  if (reasons.length > 0) return ["bad", "Not ready", [...others, ...reasons]];
  if (!status.error && status.value?.partitions.some((p) => !p.leader)) return ["bad", "Not in sync", others];
  if (others.length > 0) return ["warn", "Needs attention", others];
  if (standby) return ["busy", "Standby", ["Another process leads. This one is ready to take over."]];
  const letters = sum(targets.map((t) => t.dead_letters));
  return ["good", "In sync", [[
    "Every target is published and up to date.",
    copying.length ? ` ${counted(copying.length, "rebuild")} under way.` : "",
    letters ? ` ${counted(letters, "document")} refused: see the dead letters.` : "",
  ]]];
}
