// Building the page. Every string becomes a text node, so names and logs can never become markup.

export function h(tag, properties, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = Object.assign(document.createElement(name), properties);
  element.classList.add(...classes);
  fill(element, children);
  return element;
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
}

// Redraws a live region, leaving the keyboard's focus, and a page that has not changed, where they are.
export function refresh(element, ...children) {
  const next = h("div", {}, children);
  if (next.innerHTML === element.innerHTML) return;
  const focusable = () => [...element.querySelectorAll("a, button")];
  const focused = focusable().indexOf(document.activeElement);
  fill(element, [...next.childNodes]);
  focusable()[focused]?.focus();
}

export const card = (title, ...body) => h("section.card", {}, title && h("h2", {}, title), body);
export const badge = (text, tone = "plain") => h(`span.badge.${tone}`, {}, text);
export const bar = (part, whole = 1) => h("progress", { value: whole ? part / whole : 0 });
export const dim = (...text) => h("p.dim", {}, text);
export const tile = (label, figure, ...below) =>
  card(null, h("div.dim", {}, label), h("div.figure", {}, figure), below);

// A heading that starts with # marks a column of numbers.
export function table(headings, rows) {
  const cell = (tag, column, content) => h(headings[column][0] === "#" ? `${tag}.number` : tag, {}, content);
  const head = h("tr", {}, headings.map((heading, column) => cell("th", column, heading.replace(/^#/, ""))));
  const body = rows.map((row) => h("tr", {}, row.map((content, column) => cell("td", column, content))));
  return h("table", {}, h("thead", {}, head), h("tbody", {}, body));
}

export const count = (number) => number.toLocaleString("en");
export const time = (millis) => new Date(millis).toLocaleString("sv").slice(0, 19);

export function size(bytes) {
  const power = Math.min(5, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  return power ? `${(bytes / 1024 ** power).toFixed(1)} ${" KMGTP"[power]}iB` : `${bytes} B`;
}

export function duration(millis) {
  if (millis < 1000) return `${Math.round(millis)} ms`;
  if (millis < 120_000) return `${+(millis / 1000).toFixed(1)} s`;
  return millis < 7_200_000 ? `${+(millis / 60_000).toFixed(1)} min` : `${+(millis / 3_600_000).toFixed(1)} h`;
}
