// The file browser: listings, previews, each chunk's replicas, upload and download.

import { contents, encodePath, get, post, send } from "./api.js";
import { badge, card, count, dim, fill, h, size, table, time } from "./dom.js";

// More rows than this say nothing new, and make the page slow.
const SHOWN_CHUNKS = 1000;

export const fileLink = (path, text = path) => h("a", { href: `#/files${encodePath(path)}` }, text);

export async function filesView(main, page, path) {
  const entry = await get("entry", { path: path || "/" });
  await (entry.status.kind === "Directory" ? directoryView : fileView)(main, page, entry);
}

function breadcrumbs(path) {
  const names = path.split("/").filter(Boolean);
  const crumb = (name, depth) => [" / ", fileLink(`/${names.slice(0, depth + 1).join("/")}`, name)];
  return h("h1", {}, fileLink("/", "Files"), names.map(crumb));
}

async function directoryView(main, page, { path, status }) {
  const listing = h("div");
  const show = async (after) => {
    const { entries, more } = await get("list", { path, after });
    const next = h("button", { onclick: () => page.attempt(() => show(entries.at(-1).path)) }, "Next page");
    const headings = ["Name", "#Size", "#Copies", "Owner", "Mode", "Modified"];
    fill(listing, entries.length ? table(headings, entries.map(entryRow)) : dim("This directory is empty."), more && next);
  };
  const note = h("span.dim", { role: "status" }, `${count(status.children)} entries`);
  const upload = async () => {
    for (const file of [...picker.files]) {
      note.textContent = `Uploading ${file.name}…`;
      await send(contents("CREATE", `${path.replace(/\/$/, "")}/${file.name}`), { method: "PUT", body: file }).finally(() => {
        note.textContent = picker.value = "";
      });
      note.textContent = `Uploaded ${file.name}`;
    }
    await show();
  };
  const picker = h("input", { type: "file", multiple: true, hidden: true, onchange: () => page.attempt(upload) });
  const actions = h("div.actions", {}, note, picker, h("button", { onclick: () => picker.click() }, "Upload"));
  await show();
  fill(main, h("div.title", {}, breadcrumbs(path), actions), card(null, listing));
}

function entryRow({ path, status }) {
  const [name, isFile] = [path.split("/").pop(), status.kind === "File"];
  const stored = isFile ? [size(status.length), status.replication] : ["", ""];
  const mode = status.mode.toString(8).padStart(3, "0");
  return [fileLink(path, isFile ? name : `${name}/`), ...stored, `${status.owner}:${status.group}`, mode, time(status.modified)];
}

async function fileView(main, page, { path, status, chunks }) {
  const download = async () => {
    const ticket = await post("ticket");
    h("a", { href: contents("OPEN", path, { delegation: ticket }), download: path.split("/").pop() }).click();
  };
  const chunkRow = ({ id, offset, length, replicas }) =>
    [id, count(offset), size(length), replicas.length ? replicas.map(({ node, rack }) => `${node} (${rack})`).join(", ") : badge("missing", "bad")];
  const preview = h("pre", { tabIndex: 0 });
  fill(
    main,
    h("div.title", {}, breadcrumbs(path), h("button", { onclick: () => page.attempt(download) }, "Download")),
    dim(`${size(status.length)} · ${status.replication} copies · ${status.owner}:${status.group} · modified ${time(status.modified)}`),
    card("Preview", preview),
    card(`Chunks (${count(chunks.length)})`, table(["Chunk", "#Offset", "#Length", "Replicas"], chunks.slice(0, SHOWN_CHUNKS).map(chunkRow))),
  );
  const start = await (await send(contents("OPEN", path, { length: 32 * 1024 }))).text();
  preview.textContent = start.includes("\0") ? "This is a binary file." : start;
}
