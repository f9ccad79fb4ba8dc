// Figures in words, and the elements that show them. Names only ever become text nodes.
"use strict";

const NOTHING = "–";
const select = (selector) => document.querySelector(selector);
const sum = (items, of) => items.reduce((total, item) => total + of(item), 0);
const short = (value) => String(Number(value.toFixed(value < 10 ? 1 : 0)));
const percent = (share) => (share === null ? NOTHING : `${Math.round(share * 100)}%`);
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const count = (value) => (value < 1e5 ? value.toLocaleString("en") : compact.format(value));

function size(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
  const power = Math.floor(Math.log2(Math.max(bytes, 1)) / 10);
  return `${short(bytes / 1024 ** power)} ${units[power]}`;
}

function duration(ms) {
  if (ms === null) return NOTHING;
  if (ms < 999.5) return `${short(ms)} ms`;
  if (ms < 59500) return `${short(ms / 1000)} s`;
  const seconds = Math.round(ms / 1000);
  const [whole, units] = seconds < 3600 ? [seconds, "ms"] : [Math.round(seconds / 60), "hm"];
  return `${Math.floor(whole / 60)}${units[0]}${whole % 60 ? `${whole % 60}${units[1]}` : ""}`;
}

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat().filter((child) => child));
  return node;
}

const html = (tag, attributes, ...children) =>
  fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const muted = (text) => html("span", { class: "muted" }, text);
const state = (name, text = name) => html("span", { class: `state ${name}` }, text);
// bdi keeps a name that reverses the writing direction from reversing its neighbours.
const cut = (kind, text) => html("bdi", { class: kind, title: text }, text);

function bar(part, whole, text, note, kind = "") {
  const share = whole ? Math.min(part / whole, 1) : 0;
  const level = html("div", {});
  level.style.width = `${share * 100}%`;
  const meter = { class: `bar ${kind}`, role: "meter", "aria-label": `${text} ${note}` };
  meter["aria-valuenow"] = Math.round(share * 100);
  return html("div", {}, text, " ", muted(note), html("div", meter, level));
}

// The least of 1, 2, 4 and 10 times a power of ten that is at least the value.
function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * [1, 2, 4, 10].find((factor) => unit * factor >= value);
}

// lines maps a member of the periods to its name. pointer is an x in pixels, or null.
function plot(section, { lines, format, top }, status, pointer) {
  const { history, history_step_ms: step } = status;
  const box = section.querySelector(".plot");
  const [left, right, high, low] = [48, box.clientWidth - 4, 6, 130];
  const minutes = [2, 5, 10].find((span) => (history.length - 1) * step <= span * 6e4) ?? 15;
  const keys = Object.keys(lines);
  top ??= roundUp(Math.max(10, ...history.flatMap((period) => keys.map((key) => period[key]))));
  const pitch = ((right - left) * step) / (minutes * 6e4);
  const x = (index) => right - (history.length - 1 - index) * pitch;
  const y = (value) => low - (value / top) * (low - high);
  const label = (at, level, anchor, text) =>
    svg("text", { x: at, y: level, "text-anchor": anchor }, text);

  const marks = [0, top / 2, top].flatMap((value) => [
    svg("line", { x1: left, x2: right, y1: y(value), y2: y(value) }),
    label(left - 8, y(value) + 4, "end", value ? format(value) : "0"),
  ]);
  marks.push(
    label(left, low + 17, "start", `${minutes} min ago`),
    label(right, low + 17, "end", "now"),
  );
  const chosen = pointer === null ? -1 : history.length - 1 - Math.round((right - pointer) / pitch);
  if (history[chosen])
    marks.push(svg("line", { class: "cursor", x1: x(chosen), x2: x(chosen), y1: high, y2: low }));
  if (history.every((period) => keys.every((key) => period[key] === null)))
    marks.push(label((left + right) / 2, y(top * 0.75), "middle", "No traffic yet"));

  const inks = ["first", "second"];
  const has = (key, index) => (history[index]?.[key] ?? null) !== null;
  for (const key of [...keys].reverse()) {
    const ink = inks[keys.indexOf(key)];
    let d = "";
    history.forEach((period, index) => {
      if (!has(key, index)) return;
      d += `${has(key, index - 1) ? "L" : "M"}${x(index)} ${y(period[key])}`;
      if (index === chosen || (!has(key, index - 1) && !has(key, index + 1)))
        marks.push(svg("circle", { class: ink, cx: x(index), cy: y(period[key]), r: 3 }));
    });
    marks.push(svg("path", { class: ink, d }));
  }
  box.replaceChildren(svg("svg", { role: "img", "aria-label": section.id }, marks));
  const value = (key) => (history[chosen] ? ` ${format(history[chosen][key])}` : "");
  section
    .querySelector(".legend")
    .replaceChildren(...keys.map((key, index) => state(inks[index], lines[key] + value(key))));
}
