// Everything shown goes in as text. Nothing here, or elsewhere, parses markup.

export const byId = (id) => document.getElementById(id);
export const count = (value) => value.toLocaleString("en");
/** A table's cells for the columns that the node names. */
export const figures = (source, columns) => Object.keys(columns).map((field) => source?.[field]?.toLocaleString("en") ?? "–");
export const capitalised = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** `kind` is a tag with any classes, as in "p.muted". A leading plain object holds attributes. */
export function el(kind, ...children) {
  const [tag, ...classes] = kind.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  if (children[0]?.constructor === Object) {
    for (const [name, value] of Object.entries(children.shift())) {
      if (value !== false) node.setAttribute(name, value);
    }
  }
  node.append(...children.flat().filter((child) => child !== null && child !== false));
  return node;
}

/** The address of a view. Empty parameters are left out. */
export function place(view, parameters = {}) {
  return `#${new URLSearchParams(Object.entries({ view, ...parameters }).filter(([, value]) => value))}`;
}

const shown = new Map();

/** Rebuild an element only when its data has changed, so that focus and selection survive a refresh. */
export function fill(id, data, build) {
  const key = JSON.stringify(data);
  if (shown.get(id) === key) return;
  shown.set(id, key);
  byId(id).replaceChildren(...[build()].flat().filter(Boolean));
}

/** Columns are aligned as numbers, except the first `texts`. */
export function table(header, rows, { texts = 1, chosen = -1 } = {}) {
  const cells = (tag, values) => values.map((value, index) => el(index < texts ? `${tag}.text` : tag, value));
  const body = rows.map((row, index) => el(index === chosen ? "tr.chosen" : "tr", cells("td", row)));
  return el("table", el("thead", el("tr", cells("th", header))), el("tbody", body));
}
