// One job: its progress, timeline, logs, explanation and counters.

import { get, post } from "./api.js";
import { bar, card, count, dim, duration, fill, h, refresh, size, table, tile, time } from "./dom.js";
import { fileLink } from "./files.js";
import { stateBadge } from "./jobs.js";
import { Timeline } from "./timeline.js";

export function jobView(main, page, job) {
  const [summary, selected, details] = [h("div.stack"), h("div", { ariaLive: "polite" }), h("div.columns")];
  const timeline = new Timeline(page.signal, (attempt) => page.attempt(() => showAttempt(selected, job, attempt)));
  fill(selected, dim("Click an attempt, or use the arrow keys, to see its input and log."));
  fill(main, summary, card("Attempts by node", timeline.element, selected), details);

  let attempts = [];
  page.poll(1000, async () => {
    const report = await get("job", { job });
    const ended = !["queued", "running"].includes(report.state);
    const kill = () => confirm(`Kill ${job}?`) && page.attempt(() => post("kill", { job }));
    refresh(summary, heading(report, !ended && kill), failure(report.failure), tiles(report));

    attempts = await fetchAttempts(job, ended ? [] : attempts);
    timeline.show(attempts, report.seconds * 1000);
    refresh(details, ended && explanation(await get("explain", { job })), counters(report.counters));
    return ended && "done";
  });
}

// Attempts come in the order they started, so only those from the first unfinished one on are asked for again.
async function fetchAttempts(job, known) {
  const running = known.findIndex((attempt) => attempt.state === "running");
  let attempts = running < 0 ? known : known.slice(0, running);
  for (let page; (page = await get("attempts", { job, offset: attempts.length })).length; ) {
    attempts = attempts.concat(page);
  }
  return attempts;
}

function heading({ id, name, user, state, submitted_ms, output, waiting_for }, kill) {
  return h("div", {},
    h("div.title", {}, h("h1", {}, name), stateBadge(state), kill && h("button", { onclick: kill }, "Kill")),
    dim(`${id} · ${user} · ${time(submitted_ms)} · output `, state === "succeeded" ? fileLink(output) : output),
    waiting_for && dim(`Waiting for ${waiting_for}`),
  );
}

function failure(cause) {
  const stderr = cause?.attempt?.failure?.stderr;
  return cause && card("Why it stopped", h("p", {}, cause.message), stderr && h("pre", { tabIndex: 0 }, stderr));
}

function tiles({ maps, reduces, attempts, seconds, input_bytes }) {
  const phase = (label, { done, total, progress }, below) => tile(label, `${count(done)} / ${count(total)}`, bar(progress), dim(below));
  const reused = maps.reused ? `, ${count(maps.reused)} reused` : "";
  return h("div.tiles", {},
    tile("Time", duration(seconds * 1000), dim(`${size(input_bytes)} of input`)),
    phase("Maps", maps, `${count(maps.node_local)} on their data, ${count(maps.rack_local)} in its rack, ${count(maps.remote)} remote${reused}`),
    phase("Reduces", reduces, `${count(reduces.running)} running`),
    tile("Attempts", count(attempts.total), dim(`${count(attempts.failed)} failed, ${count(attempts.lost)} lost, ${count(attempts.backup)} backup`)),
  );
}

function explanation({ time, findings, suggestions }) {
  return card("Where the time went",
    table(["Part", "", "#All tasks"], time.map(({ part, seconds, share }) => [part, bar(share), duration(seconds * 1000)])),
    findings.map((finding) => dim(finding)),
    suggestions.map((suggestion) => h("p", {}, h("strong", {}, "Try: "), suggestion)),
  );
}

function counters(groups) {
  const rows = Object.entries(groups).flatMap(([group, names]) => Object.entries(names).map(([name, total]) => [group, name, count(total)]));
  return rows.length > 0 && card("Counters", table(["Group", "Counter", "#Total"], rows));
}

async function showAttempt(element, job, { task, number }) {
  const chosen = (element.dataset.chosen = `${task} ${number}`);
  const { report, log } = await get("attempt", { job, task, number });
  if (element.dataset.chosen !== chosen) return;
  const took = report.ended_ms !== null && duration(report.ended_ms - report.started_ms);
  const facts = [`on ${report.node}`, took, report.locality?.replace("_", "-"), report.backup && "backup", report.input, report.status];
  fill(element,
    h("p", {}, h("strong", {}, `${task}, attempt ${number + 1} `), stateBadge(report.state), " ", facts.filter(Boolean).join(" · ")),
    report.failure && h("p.failed", {}, report.failure.message),
    log ? h("pre", { tabIndex: 0 }, log) : dim("Its log is empty."),
  );
}
