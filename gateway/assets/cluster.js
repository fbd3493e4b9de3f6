// Health, capacity, repair, and the nodes of each rack.

import { get } from "./api.js";
import { badge, bar, card, count, dim, h, refresh, size, table, tile } from "./dom.js";

export function clusterView(main, page) {
  page.poll(2000, async () => {
    const { overview, workers } = await get("cluster");
    const problems = [...overview.problems, ...(workers ? [] : ["No mr-master is active, so jobs wait."])];
    refresh(
      main,
      h("div.title", {}, h("h1", {}, "Cluster"), problems.length ? badge("Needs attention", "warn") : badge("Healthy", "good")),
      problems.length > 0 && card("What is wrong", problems.map((problem) => h("p", {}, problem))),
      tiles(overview, workers ?? []),
      racks(overview.chunkservers, workers ?? []),
      card("Masters", table(["Node", "Address", "State"], overview.masters.map(masterRow))),
    );
  });
}

function tiles({ space, files, health, copying }, workers) {
  const sum = (field) => workers.filter((worker) => worker.alive).reduce((total, worker) => total + worker[field], 0);
  const whole = health.chunks - health.under_replicated - health.missing;
  const repair = whole === health.chunks
    ? "Every chunk has all its copies"
    : `${count(health.under_replicated)} short of copies, ${count(health.missing)} missing, ${count(copying)} being copied`;
  return h("div.tiles", {},
    tile("Stored", size(space.used), bar(space.used, space.used + space.available), dim(`${size(space.available)} free`)),
    tile("Files", count(files), dim(`in ${count(health.chunks)} chunks`)),
    tile("Replicated", `${Math.floor((100 * whole) / health.chunks || (health.chunks ? 0 : 100))}%`, bar(whole, health.chunks), dim(repair)),
    tile("Tasks running", count(sum("running")), bar(sum("running"), sum("slots")), dim(`of ${count(sum("slots"))} slots`)),
  );
}

function racks(chunkservers, workers) {
  const nodes = new Map(workers.map((worker) => [worker.node, { name: worker.node, rack: worker.rack, worker }]));
  for (const store of chunkservers) {
    nodes.set(store.server.node, { ...nodes.get(store.server.node), name: store.server.node, rack: store.server.rack, store });
  }
  const byName = (a, b) => `${a.rack} ${a.name}`.localeCompare(`${b.rack} ${b.name}`, "en", { numeric: true });
  const grouped = Map.groupBy([...nodes.values()].sort(byName), (node) => node.rack);
  const headings = ["Node", "Storage", "Disk", "#Used", "#Replicas", "#Tasks"];
  return h("div.columns", {}, [...grouped].map(([rack, nodes]) => card(`Rack ${rack}`, table(headings, nodes.map(nodeRow)))));
}

function nodeRow({ name, store, worker }) {
  const tasks = worker && (!worker.alive ? badge("down", "bad") : worker.set_aside ? badge("set aside", "warn") : `${worker.running} / ${worker.slots}`);
  if (!store) return [name, "", "", "", "", tasks];
  const { used, available } = store.space;
  return [name, storeState(store), bar(used, used + available), size(used), count(store.replicas), tasks];
}

function storeState({ alive, mode, failed_disks }) {
  if (mode !== "in_service") return badge(mode, "warn");
  if (!alive) return badge("down", "bad");
  return failed_disks.length ? badge(`${failed_disks.length} disk failed`, "warn") : badge("up", "good");
}

function masterRow({ node, address, leader, reachable, voter }) {
  const state = leader ? badge("leading", "good") : !reachable ? badge("down", "bad") : badge(voter ? "following" : "catching up");
  return [node, address, state];
}
