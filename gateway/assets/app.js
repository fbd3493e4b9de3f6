// Routing and signing in. A view is `async (main, page, rest of the path)`.

import { SignedOut, session } from "./api.js";
import { clusterView } from "./cluster.js";
import { card, dim, fill, h } from "./dom.js";
import { filesView } from "./files.js";
import { jobView } from "./job.js";
import { jobsView } from "./jobs.js";

const VIEWS = [["#/files", filesView], ["#/jobs/", jobView], ["#/jobs", jobsView], ["", clusterView]];
const $ = (selector) => document.querySelector(selector);

// One visit to a view. What it started stops when the user leaves.
class Page {
  #left = new AbortController();
  signal = this.#left.signal;

  leave() {
    this.#left.abort();
  }

  // Runs `action`, and shows its error if it has one.
  async attempt(action) {
    try {
      const result = await action();
      if (!this.signal.aborted) $("#error").hidden = true;
      return result;
    } catch (error) {
      if (this.signal.aborted) return;
      if (error instanceof SignedOut) signOut();
      Object.assign($("#error"), { hidden: false, textContent: error.message });
    }
  }

  // Repeats `step` while the page is on screen, until it returns "done".
  async poll(millis, step) {
    while (!this.signal.aborted && (await this.attempt(step)) !== "done") {
      do await new Promise((wake) => setTimeout(wake, millis));
      while (document.hidden);
    }
  }
}

let page;

function show() {
  const token = location.hash.match(/^#token=(.+)/)?.[1];
  if (token) {
    session.begin(token);
    history.replaceState(null, "", "#/");
  }
  page?.leave();
  page = new Page();
  const main = h("main", { tabIndex: -1 });
  $("main").replaceWith(main);
  $("#error").hidden = true;
  $("#sign-out").hidden = !session.token;
  if (!session.token) return signInView(main);

  const [prefix, view] = VIEWS.find(([prefix]) => location.hash.startsWith(prefix));
  for (const link of document.querySelectorAll("header nav a")) {
    link.ariaCurrent = link.hash.split("/")[1] === (prefix.split("/")[1] ?? "") ? "page" : null;
  }
  main.focus();
  page.attempt(() => view(main, page, decodeURIComponent(location.hash.slice(prefix.length))));
}

function signInView(main) {
  const token = h("input", { type: "password", required: true, ariaLabel: "Token", autocomplete: "off", size: 36 });
  const onsubmit = (event) => {
    event.preventDefault();
    session.begin(token.value);
    show();
  };
  const form = h("form.actions", { onsubmit }, token, h("button", {}, "Sign in"));
  fill(main, h("div.sign-in", {}, card("Sign in", dim("Paste what ", h("code", {}, "dfs token show"), " prints."), form)));
  token.focus();
}

function signOut() {
  session.end();
  show();
}

function setTheme(theme) {
  localStorage.setItem("quern.theme", (document.documentElement.dataset.theme = theme));
  dispatchEvent(new Event("themechange"));
}

$("#sign-out").onclick = signOut;
$("#theme").onclick = () => {
  const preferred = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  setTheme((document.documentElement.dataset.theme || preferred) === "dark" ? "light" : "dark");
};
setTheme(localStorage.getItem("quern.theme") ?? "");
addEventListener("hashchange", show);
show();
