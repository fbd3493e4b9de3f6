// The list of jobs.

import { get } from "./api.js";
import { badge, bar, card, dim, duration, h, refresh, size, table, time } from "./dom.js";

const PAGE = 100;
const TONES = { running: "active", succeeded: "good", failed: "bad", lost: "warn" };

export const stateBadge = (state) => badge(state, TONES[state]);

export function jobsView(main, page, query) {
  const before = new URLSearchParams(query).get("before") ?? undefined;
  page.poll(1500, async () => {
    const jobs = await get("jobs", { before, limit: PAGE });
    const headings = ["Job", "Name", "User", "State", "Progress", "#Input", "Submitted", "#Time"];
    refresh(
      main,
      h("h1", {}, "Jobs"),
      card(null, jobs.length ? table(headings, jobs.map(jobRow)) : dim("No job has run yet. Start one with dfs job run.")),
      jobs.length === PAGE && h("a", { href: `#/jobs?before=${jobs.at(-1).id}` }, "Older jobs"),
    );
  });
}

function jobRow({ id, name, user, state, maps, reduces, input_bytes, submitted_ms, seconds }) {
  const progress = reduces.total ? (maps.progress + reduces.progress) / 2 : maps.progress;
  const link = h("a", { href: `#/jobs/${id}` }, id);
  return [link, name, user, stateBadge(state), bar(progress), size(input_bytes), time(submitted_ms), duration(seconds * 1000)];
}
