// Chooses the page by the address, and keeps it up to date.

import { handleActions } from "./actions.js";
import { Failure, token } from "./api.js";
import { fetchBoard } from "./board.js";
import { byId, html, setText } from "./dom.js";
import { feedPage } from "./feed.js";
import { feedsPage } from "./feeds.js";
import { formPage } from "./form.js";
import { clock, sentence } from "./format.js";
import { nodesPage } from "./nodes.js";
import { noSuchFeed } from "./parts.js";
import { tailPage } from "./tail.js";
import { tokenPage } from "./token.js";

/** @typedef {import("./board.js").Board} Board */
/** @typedef {import("./parts.js").Page} Page */

const POLL_MS = 2000;

/** @type {Board | undefined} */
let board;
/** @type {Page | undefined} */
let page;
let asksForToken = false;
/** Each request builds on the history of the one before. */
let loading = Promise.resolve();

function refresh() {
  return (loading = loading.then(load));
}

async function load() {
  try {
    board = await fetchBoard(board);
  } catch (thrown) {
    const { status, message } = Failure.from(thrown);
    if (status === 401) return askForToken();
    const age = board ? ` What is shown is from ${clock(board.now_ms)}.` : "";
    return setText(byId("trouble"), `${sentence(message)}${age} Trying again.`);
  }
  setText(byId("trouble"), "");
  byId("forget").hidden = !token.get();
  if (page && !asksForToken) return page.update?.(board);
  asksForToken = false;
  route();
}

function askForToken() {
  token.forget();
  [board, byId("forget").hidden, byId("trouble").textContent] = [undefined, true, ""];
  if (asksForToken) return;
  asksForToken = true;
  show(tokenPage(refresh));
  byId("token").focus();
}

function route() {
  if (!board) return;
  const [, section = "feeds", id = "", verb = ""] = location.hash.split("/");
  show(pageAt(section, id, verb, board));
  page?.update?.(board);
  const current = ["nodes", "tail"].includes(section) ? section : "feeds";
  for (const link of document.querySelectorAll("nav a")) {
    link.setAttribute("aria-current", link.getAttribute("href") === `#/${current}` ? "page" : "false");
  }
}

/**
 * @param {string} section
 * @param {string} id
 * @param {string} verb
 * @param {Board} known
 * @returns {Page}
 */
function pageAt(section, id, verb, known) {
  const feed = known.feeds.find((it) => it.id === id);
  if (section === "nodes") return nodesPage();
  if (section === "new") return formPage(refresh);
  if (section === "feeds" && id && verb !== "edit") return feedPage(id);
  if (id && !feed) return { title: id, element: html("div", { class: "stack" }, ...noSuchFeed(id)) };
  if (section === "tail") return tailPage(feed);
  return feed ? formPage(refresh, feed) : feedsPage();
}

/** @param {Page} next */
function show(next) {
  page?.close?.();
  page = next;
  document.title = `${next.title} · spanfeed`;
  byId("page").replaceChildren(next.element);
  // The keyboard, and a screen reader, go on from the top of the new page.
  byId("page").focus({ preventScroll: true });
  scrollTo(0, 0);
}

async function poll() {
  if (!document.hidden && !asksForToken) await refresh();
  setTimeout(poll, POLL_MS);
}

addEventListener("hashchange", route);
byId("forget").addEventListener("click", () => void loading.then(askForToken));
handleActions(refresh);
void poll();
