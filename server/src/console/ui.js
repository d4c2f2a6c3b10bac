// Building blocks. Text only ever becomes text nodes, so nothing that users wrote can run.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node[name] = value;
    else if (name === "style") Object.entries(value).forEach((property) => node.style.setProperty(...property));
    else if (value !== false && value !== undefined) node.setAttribute(name, value);
  }
  node.append(...present(children));
  return node;
}

export const present = (children) => [children].flat(Infinity).filter((child) => child || child === 0);
export const h = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const card = (title, ...children) => h("section", { class: "card" }, title && h("h2", {}, title), children);
export const columns = (...children) => h("div", { class: "columns" }, children);
export const stack = (...children) => h("div", { class: "stack" }, children);
export const quiet = (...children) => h("p", { class: "quiet" }, children);
export const note = (text) => h("p", { class: "note" }, text.split("`").map((part, n) => (n % 2 ? h("code", {}, part) : part)));
export const chip = (text) => h("span", { class: "chip" }, text);
export const button = (text, onclick) => h("button", { type: "button", onclick }, text);
export const tiles = (figures) =>
  h("div", { class: "tiles" }, figures.map(([name, value]) => card("", h("small", {}, name), h("strong", {}, value))));

export function table(header, rows) {
  const row = (tag, cells) => h("tr", {}, cells.map((cell) => h(tag, {}, cell)));
  return h("table", {}, h("thead", {}, row("th", header)), h("tbody", {}, rows.map((cells) => row("td", cells))));
}

export function number(value) {
  const digits = Math.abs(value) >= 100 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 3 };
  return value === undefined ? "" : Number(value).toLocaleString("en", digits);
}
export const signed = (value) => (value > 0 ? "+" : "") + number(value);
export const percent = (share) => `${number(100 * share)}%`;
export const day = (time) => new Date(time).toLocaleDateString("en", { dateStyle: "medium", timeZone: "UTC" });
export const moment = (time) => new Date(time).toLocaleString("en", { dateStyle: "medium", timeStyle: "short" });
// "JOB_STATE_RUNNING" as "running".
export const word = (variant) => variant.split("_").at(-1).toLowerCase().replace("unspecified", "");

export function input(label, name, { suggestions = [], wide, ...attributes } = {}) {
  const list = `suggestions-${encodeURIComponent(name)}`;
  const options = h("datalist", { id: list }, suggestions.map((value) => h("option", { value })));
  return h("label", { class: wide && "wide" }, label, h("input", { name, list, autocomplete: "off", ...attributes }), options);
}

// An option is a value, or a value and its text.
export function select(label, name, options) {
  const option = (one) => h("option", { value: [one].flat()[0] }, [one].flat().at(-1));
  return h("label", {}, label, h("select", { name }, options.map(option)));
}

// `submit` gets the fields that are filled.
export function form(fields, action, submit) {
  const onsubmit = (event) => {
    event.preventDefault();
    submit(Object.fromEntries([...new FormData(event.target)].filter(([, value]) => value !== "")));
  };
  return h("form", { onsubmit }, fields, h("button", { type: "submit" }, action));
}

// A part of a page that shows what some work gives, or its error. Only the latest work counts.
export function slot() {
  const node = stack();
  let latest;
  node.show = async (work, waiting) => {
    latest?.abort();
    const { signal } = (latest = new AbortController());
    if (waiting) node.replaceChildren(h("p", { class: "busy" }, waiting));
    const failed = (error) => h("p", { class: "note", role: "alert" }, error.message);
    const content = await (async () => work(signal))().catch(failed);
    if (!signal.aborted) node.replaceChildren(...present(content));
  };
  return node;
}

// Buttons of which one is pressed at a time, at first the first.
export function choices(kind, entries, content, choose) {
  const buttons = entries.map((entry, n) => {
    const onclick = () => {
      buttons.forEach((other, m) => other.setAttribute("aria-pressed", m === n));
      choose(entry, n);
    };
    return h("button", { class: kind, type: "button", onclick }, content(entry, n));
  });
  buttons[0]?.click();
  return buttons;
}

export const contextInputs = (fields) => fields.map(({ name, values }) => input(name, `context.${name}`, { suggestions: values }));

export function contextOf(filled) {
  const entries = Object.entries(filled).filter(([name]) => name.startsWith("context."));
  return entries.length ? Object.fromEntries(entries.map(([name, value]) => [name.slice("context.".length), value])) : undefined;
}
