import { h, number, quiet, signed, svg } from "./ui.js";

const [LEFT, TOP, BOTTOM] = [52, 8, 22];

// Grid lines at round values from `low` to `high`, labels below, and the marks that `draw` makes with both scales.
function plot(labels, [low, high], [width, height], draw) {
  const rough = (high - low || 1) / 4;
  const step = [1, 2, 5, 10].map((n) => n * 10 ** Math.floor(Math.log10(rough))).find((step) => step >= rough);
  const [first, last] = [Math.floor(low / step), Math.max(Math.ceil(high / step), Math.floor(low / step) + 1)];
  const slotWidth = (width - LEFT - 16) / labels.length;
  const x = (n) => LEFT + slotWidth * (n + 0.5);
  const y = (value) => TOP + ((height - TOP - BOTTOM) * (last - value / step)) / (last - first);
  const grid = Array.from({ length: last - first + 1 }, (_, n) => (first + n) * step).map((value) => [
    svg("line", { x1: LEFT, x2: width, y1: y(value), y2: y(value) }),
    svg("text", { x: LEFT - 8, y: y(value) + 4, "text-anchor": "end" }, value.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 3 })),
  ]);
  const every = Math.ceil((8 * Math.max(...labels.map((label) => label.length)) + 20) / slotWidth);
  const names = labels.map((label, n) => n % every === Math.floor(every / 2) && x(n) + 3.5 * label.length < width && svg("text", { x: x(n), y: height - 4, "text-anchor": "middle" }, label));
  return svg("svg", { viewBox: `0 0 ${width} ${height}`, role: "img" }, grid, names, draw(x, y, slotWidth));
}

// `entries` are labels with counts.
export function histogram(entries, size = [480, 170]) {
  if (!entries.length) return quiet("Nothing to show.");
  const bar = (x, y, width) => ([label, count], n) =>
    svg("rect", { x: x(n) - 0.41 * width, y: y(count), width: 0.82 * width, height: y(0) - y(count), rx: 2 }, svg("title", {}, `${label}: ${number(count)}`));
  const most = Math.max(...entries.map(([, count]) => count));
  return plot(entries.map(([label]) => label), [0, most], size, (...scales) => entries.map(bar(...scales)));
}

// A line within its interval.
export function band(labels, intervals) {
  const range = [Math.min(...intervals.map((one) => one.low)), Math.max(...intervals.map((one) => one.high))];
  return plot(labels, range, [1000, 170], (x, y) => {
    const points = (end) => intervals.map((one, n) => `${x(n)},${y(one[end])}`);
    return [
      svg("polygon", { class: "band", points: [...points("high"), ...points("low").reverse()].join(" ") }),
      svg("polyline", { class: "curve", points: points("value").join(" ") }),
    ];
  });
}

// A row for each label and value, on one scale that includes zero. A value is a number or an interval.
export function bars(entries, format = number, full = 0) {
  const ends = entries.flatMap(([, value]) => (typeof value === "object" ? [value.low, value.high] : value));
  const [low, high] = [Math.min(0, ...ends), Math.max(full, ...ends)];
  const place = (value) => `${(100 * (value - low)) / (high - low || 1)}%`;
  const span = (kind, from, to) => h("i", { class: kind, style: { left: place(from), width: place(low + to - from) } });
  const marks = (value) =>
    typeof value === "object"
      ? [span("range", value.low, value.high), h("i", { class: "point", style: { left: place(value.value) } })]
      : span(value < 0 && "bad", Math.min(value, 0), Math.max(value, 0));
  const row = ([label, value]) => [h("span", { title: label }, label), h("span", { class: "track" }, marks(value)), h("span", {}, format(value.value ?? value))];
  return h("div", { class: "bars" }, entries.map(row));
}

export function reasons({ contributions, baseline, total }) {
  if (!contributions.length) return quiet("This model has no features to name. Those of trees have: auto, ranker and value.");
  const named = ({ feature, value, effect }) => [`${feature} = ${value === undefined ? "missing" : number(value)}`, effect];
  const rest = contributions.slice(10);
  const others = rest.length ? [[`${rest.length} others`, rest.reduce((sum, part) => sum + part.effect, 0)]] : [];
  return [bars([...contributions.slice(0, 10).map(named), ...others], signed), quiet(`These take it from a baseline of ${number(baseline)} to ${number(total)}.`)];
}
