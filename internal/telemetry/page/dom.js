// Names, keys and reasons come from users' data. They enter the page only through these, as text nodes.

export const byId = (id) => document.getElementById(id);
export const whole = (n) => Math.round(n).toLocaleString("en");
export const compact = (n) =>
  n.toLocaleString("en", { notation: "compact", maximumFractionDigits: n < 10 || n >= 1000 ? 1 : 0 });
export const counted = (n, noun) => `${whole(n)} ${noun}${n === 1 ? "" : "s"}`;
export const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);
export const toned = (tone, text) => element("span", `toned ${tone}`, text);

export function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.filter(Boolean));
  return node;
}

// show leaves alone what has not changed, so that text can be selected and screen readers stay quiet.
export function show(id, ...children) {
  const old = byId(id), fresh = old.cloneNode();
  fresh.append(...children);
  if (!fresh.isEqualNode(old)) old.replaceChildren(...fresh.childNodes);
}

export function span(seconds) {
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
export function table(rows, whenEmpty, columns) {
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
