// A line plot of the last minutes, one line for each sink.

const HEIGHT = 160, LEFT = 46, TOP = 8, BOTTOM = 22;
const MINUTE = 60_000;

function shape(tag, attributes, text = "") {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.textContent = text;
  return node;
}

// ceiling rounds up to a number whose half is round too.
function ceiling(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * [1, 2, 3, 4, 6, 8, 10].find((step) => step * unit >= value);
}

// plot draws history[i][field][sink]. The scale reaches at least to floor, so that noise does not look like trouble.
export function plot(figure, history, field, floor, format) {
  const width = figure.clientWidth, base = HEIGHT - BOTTOM;
  const sinks = [...new Set(history.flatMap((point) => Object.keys(point.writes_per_second)))].sort();
  const end = history.at(-1)?.at ?? 0;
  const minutes = Math.min(5, Math.max(1, Math.ceil((end - (history[0]?.at ?? 0)) / MINUTE)));
  const points = history.filter((point) => point.at >= end - minutes * MINUTE);
  const top = ceiling(Math.max(floor, ...points.flatMap((point) => Object.values(point[field]))));
  const x = (at) => (width - 1 - ((end - at) / (minutes * MINUTE)) * (width - 1 - LEFT)).toFixed(1);
  const y = (value) => (base - (value / top) * (base - TOP)).toFixed(1);

  const svg = shape("svg", { role: "img", "aria-label": `The last ${minutes} min` });
  for (const value of [0, top / 2, top]) {
    svg.append(
      shape("line", { class: "grid", x1: LEFT, x2: width, y1: y(value), y2: y(value) }),
      shape("text", { x: LEFT - 8, y: y(value), dy: 4, "text-anchor": "end" }, value ? format(value) : "0"),
    );
  }
  svg.append(
    shape("text", { x: LEFT, y: HEIGHT - 3 }, `${minutes} min ago`),
    shape("text", { x: width, y: HEIGHT - 3, "text-anchor": "end" }, "now"),
  );
  const legend = document.createElement("figcaption");
  sinks.forEach((sink, i) => {
    const known = points.filter((point) => sink in point[field]);
    if (known.length === 0) return;
    const line = known.map((point) => `${x(point.at)},${y(point[field][sink])}`).join(" ");
    const area = `${x(known[0].at)},${base} ${line} ${x(known.at(-1).at)},${base}`;
    const series = `series-${i % 4}`; // the style sheet has four colours
    svg.append(
      shape("polygon", { class: `area ${series}`, points: area }),
      shape("polyline", { class: `line ${series}`, points: line }),
    );
    const entry = legend.appendChild(document.createElement("span"));
    entry.className = series;
    entry.textContent = `${sink} ${format(known.at(-1)[field][sink])}`;
  });
  figure.replaceChildren(legend, svg);
}
