// A job's attempts as bars, a row for each node. It is a canvas, because 100,000 elements would be too slow.

import { duration, h } from "./dom.js";

const KINDS = {
  node_local: "map on its data",
  rack_local: "map in the rack",
  remote: "remote map",
  reduce: "reduce",
  failed: "failed or lost",
  discarded: "killed or preempted",
};
// Pixels. Lanes shrink to fit MOST_HEIGHT, which stays inside every browser's limit for a canvas.
const [AXIS, LANE, ROW_GAP, MOST_HEIGHT, MOST_LABEL] = [22, 16, 8, 8000, 160];
const TICKS = 8;

function kindOf({ state, locality }) {
  if (state === "failed" || state === "lost") return "failed";
  return state === "killed" || state === "preempted" ? "discarded" : (locality ?? "reduce");
}

export class Timeline {
  #canvas = h("canvas", { tabIndex: 0, role: "application", ariaLabel: "Attempts by node. Arrow keys select one." });
  #swatches = Object.fromEntries(Object.keys(KINDS).map((kind) => [kind, h(`i.${kind}`)]));
  #rows = [];
  #lanes = [];
  #span = 1;
  #selected;
  #onselect;

  constructor(signal, onselect) {
    this.#onselect = onselect;
    const keys = Object.entries(KINDS).map(([kind, label]) => h("span", {}, this.#swatches[kind], label));
    const legend = h("div.legend", {}, keys, h("span", {}, h("i.backup"), "backup"));
    this.element = h("div", {}, legend, h("div.timeline", {}, this.#canvas));
    this.#canvas.onclick = (event) => this.#click(event);
    this.#canvas.onkeydown = (event) => this.#key(event);
    for (const change of ["resize", "themechange"]) addEventListener(change, () => this.#draw(), { signal });
  }

  // Packs each node's attempts, which come in the order they started, into as few lanes as hold them.
  show(attempts, now) {
    this.#span = attempts.reduce((latest, { end }) => Math.max(latest, end ?? 0), Math.max(now, 1));
    const nodes = [...Map.groupBy(attempts, (attempt) => attempt.node)];
    nodes.sort(([a], [b]) => a.localeCompare(b, "en", { numeric: true }));
    this.#rows = nodes.map(([node, attempts]) => {
      const lanes = [];
      for (const attempt of attempts) {
        const free = lanes.find((lane) => (lane.at(-1).end ?? Infinity) <= attempt.start);
        free ? free.push(attempt) : lanes.push([attempt]);
      }
      return { node, lanes };
    });
    this.#lanes = this.#rows.flatMap((row) => row.lanes);
    this.#draw();
  }

  #draw() {
    const [canvas, pen] = [this.#canvas, this.#canvas.getContext("2d")];
    const natural = this.#lanes.length * LANE + this.#rows.length * ROW_GAP;
    const scale = Math.min(1, MOST_HEIGHT / natural);
    const [width, height, lane] = [canvas.clientWidth, AXIS + natural * scale, LANE * scale];
    Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = "12px system-ui, sans-serif";
    pen.textBaseline = "middle";

    const colorOf = (element) => getComputedStyle(element).color;
    const colors = Object.fromEntries(Object.entries(this.#swatches).map(([kind, swatch]) => [kind, colorOf(swatch)]));
    const [ink, faint] = [colorOf(canvas), colorOf(this.element.firstChild)];
    const left = Math.min(MOST_LABEL, Math.max(0, ...this.#rows.map(({ node }) => pen.measureText(node).width))) + 14;
    const x = (millis) => left + (millis / this.#span) * (width - left - 1);
    this.#drawAxis(pen, x, height, faint);

    let [y, labelled] = [AXIS, 0];
    for (const { node, lanes } of this.#rows) {
      pen.fillStyle = pen.strokeStyle = ink;
      if (y - labelled >= 14) pen.fillText(node, 0, (labelled = y) + (lanes.length * lane) / 2, MOST_LABEL);
      for (const attempts of lanes) {
        attempts.y = y + lane / 2;
        for (const attempt of attempts) {
          const box = [x(attempt.start), y, Math.max(1, x(attempt.end ?? this.#span) - x(attempt.start) - 1), lane * 0.88];
          const selected = this.#isSelected(attempt);
          pen.fillStyle = colors[kindOf(attempt)];
          pen.globalAlpha = this.#selected && !selected ? 0.6 : 1;
          pen.fillRect(...box);
          pen.globalAlpha = 1;
          pen.lineWidth = attempt.backup ? 2 : 1;
          if (attempt.backup || selected) pen.strokeRect(...box);
        }
        y += lane;
      }
      y += ROW_GAP * scale;
    }
    this.#timeAt = (offset) => ((offset - left) / (width - left)) * this.#span;
  }

  #timeAt = () => 0;

  #drawAxis(pen, x, height, color) {
    const rough = this.#span / TICKS;
    const power = 10 ** Math.max(0, Math.floor(Math.log10(rough)));
    const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
    pen.fillStyle = color;
    for (let millis = 0; millis < this.#span; millis += step) {
      if (millis + step / 2 < this.#span) pen.fillText(millis ? duration(millis) : "0", x(millis) + 4, AXIS / 2 - 2);
      pen.globalAlpha = 0.2;
      pen.fillRect(x(millis), 0, 1, height);
      pen.globalAlpha = 1;
    }
  }

  #isSelected({ task, number }) {
    return this.#selected?.task === task && this.#selected.number === number;
  }

  #select(attempt) {
    if (!attempt) return;
    this.#selected = attempt;
    this.#draw();
    this.#onselect(attempt);
  }

  #nearest(lane, millis) {
    const gap = ({ start, end }) => Math.max(start - millis, millis - (end ?? Infinity), 0);
    return lane?.reduce((best, attempt) => (gap(attempt) < gap(best) ? attempt : best));
  }

  #click({ offsetX, offsetY }) {
    const gap = (lane) => Math.abs(lane.y - offsetY);
    const lane = this.#lanes.reduce((best, lane) => (gap(lane) < gap(best) ? lane : best), this.#lanes[0]);
    this.#select(this.#nearest(lane, this.#timeAt(offsetX)));
  }

  #key(event) {
    const move = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[event.key];
    if (!move) return;
    event.preventDefault();
    const position = (lane) => lane.findIndex((attempt) => this.#isSelected(attempt));
    const row = this.#lanes.findIndex((lane) => position(lane) >= 0);
    if (row < 0) return this.#select(this.#lanes[0]?.[0]);
    const [along, across] = move;
    const lane = this.#lanes[row + across];
    this.#select(across ? this.#nearest(lane, this.#selected.start) : lane[position(lane) + along]);
  }
}
