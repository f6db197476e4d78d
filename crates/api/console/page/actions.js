// Pausing, resuming and removing a feed.

import { Failure, request } from "./api.js";
import { byId, html } from "./dom.js";
import { sentence } from "./format.js";

/** @typedef {"pause" | "resume" | "remove"} Action */

const TOAST_MS = 6000;
const LABELS = { pause: "Pause", resume: "Resume", remove: "Remove" };
const DONE = { pause: "Paused", resume: "Resumed", remove: "Removed" };

/** @type {ReturnType<typeof setTimeout> | undefined} */
let toastTimer;

/**
 * It has no listener of its own, so that `patch` can turn one such button into another.
 * @param {Action} action
 * @param {string} feed
 * @param {string} [label]
 */
export function actionButton(action, feed, label = LABELS[action]) {
  const attributes = { type: "button", "data-action": action, "data-feed": feed };
  return html("button", { ...attributes, class: action === "remove" && "danger" }, label);
}

/**
 * Carries out what every action button is for.
 * @param {() => Promise<void>} refresh
 */
export function handleActions(refresh) {
  document.addEventListener("click", async ({ target }) => {
    const { action, feed } = target instanceof HTMLElement ? target.dataset : {};
    if (!feed || (action !== "pause" && action !== "resume" && action !== "remove")) return;
    if (action === "remove" && !(await confirmRemoval(feed))) return;
    try {
      const path = `changefeeds/${feed}`;
      await (action === "remove" ? request("DELETE", path) : request("POST", `${path}/${action}`));
      toast(`${DONE[action]} ${feed}.`);
      if (action === "remove") location.hash = "#/feeds";
    } catch (thrown) {
      toast(sentence(`cannot ${action} ${feed}: ${Failure.from(thrown).message}`));
    }
    await refresh();
  });
}

/** @param {string} text */
export function toast(text) {
  byId("toast").textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (byId("toast").textContent = ""), TOAST_MS);
}

/**
 * @param {string} feed
 * @returns {Promise<boolean>}
 */
function confirmRemoval(feed) {
  const keep = html("button", { type: "button", autofocus: true }, "Keep it");
  const remove = html("button", { type: "button", class: "danger solid" }, "Remove it");
  const dialog = html(
    "dialog",
    { "aria-labelledby": "question" },
    html("h2", { id: "question" }, `Remove ${feed}?`),
    html("p", {}, "Its checkpoint and its GC hold go with it. What it has written to the sink stays."),
    html("div", { class: "buttons" }, keep, remove),
  );
  keep.addEventListener("click", () => dialog.close());
  remove.addEventListener("click", () => dialog.close("remove"));
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === "remove");
    });
  });
}
