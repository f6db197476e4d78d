// The page that creates a feed, or edits one. The node checks it as one types.

import { actionButton, toast } from "./actions.js";
import { Failure, request } from "./api.js";
import { runs } from "./board.js";
import { html } from "./dom.js";
import { GROUPS, bodyOf } from "./fields.js";
import { sentence } from "./format.js";
import { heading } from "./parts.js";

/** @typedef {import("./board.js").Feed} Feed */
/** @typedef {import("./fields.js").Field} Field */

const TYPING_PAUSE_MS = 300;

/**
 * @param {() => Promise<void>} refresh
 * @param {Feed} [feed] the one to edit
 * @returns {import("./parts.js").Page}
 */
export function formPage(refresh, feed) {
  const groups = Object.entries(GROUPS).map(([legend, fields]) => ({
    legend,
    inputs: fields.filter((field) => !feed || field.of).map((field) => input(field, feed)),
  }));
  const inputs = groups.flatMap((group) => group.inputs);
  const verdict = html("p", { class: "verdict", role: "status" }, feed ? "" : "It needs an id and a sink.");
  const probe = html("button", { type: "button" }, "Test the sink");
  const submit = html("button", { class: "primary" }, feed ? "Save" : "Create");
  const cancel = html("a", { href: feed ? `#/feeds/${feed.id}` : "#/feeds", class: "button quiet" }, "Cancel");
  const notice = html(
    "p",
    { class: "diagnosis idle row", hidden: true },
    "While a feed runs, only its rate limit can change.",
    feed && actionButton("pause", feed.id),
  );
  const title = feed ? `Edit ${feed.id}` : "New feed";
  const element = html(
    "form",
    { class: "stack", autocomplete: "off" },
    heading(title),
    notice,
    ...groups.map(({ legend, inputs: own }) =>
      html("fieldset", { class: "card" }, html("legend", {}, legend), ...own.map((it) => it.box)),
    ),
    html("div", { class: "footer" }, verdict, html("div", { class: "buttons" }, cancel, probe, submit)),
  );
  const path = feed ? `changefeeds/${feed.id}/` : "";
  /** @type {ReturnType<typeof setTimeout> | undefined} */
  let typing;
  /** Only the answer to the latest request is shown. */
  let asked = 0;
  let isSaving = false;

  function showFields() {
    const values = Object.fromEntries(inputs.map(({ field, control }) => [field.name, control.value.trim()]));
    if (feed) Object.assign(values, { mode: feed.options.mode, is_edit: "yes" });
    for (const { field, box } of inputs) box.hidden = !(field.applies?.(values) ?? true);
  }

  function given() {
    const live = inputs.filter(({ box, control, was }) => !box.hidden && !control.disabled && control.value !== was);
    return Object.fromEntries(
      // Space at either end of a key or a pattern is a part of it.
      live.map(({ field: { name }, control: { value } }) => [name, /key|pattern/.test(name) ? value : value.trim()]),
    );
  }

  /**
   * @param {string} text
   * @param {string} tone
   * @param {Failure} [failure]
   */
  function say(text, tone, failure) {
    [verdict.textContent, verdict.className] = [text, `verdict ${tone}`];
    for (const { field, control } of inputs) {
      const isBlamed = failure && (failure.code === field.name || field.blamedBy?.test(failure.code + failure.message));
      control.setAttribute("aria-invalid", String(Boolean(isBlamed)));
    }
  }

  /**
   * @param {string} method
   * @param {string} route
   * @param {string} success
   */
  async function send(method, route, success) {
    const turn = ++asked;
    clearTimeout(typing);
    try {
      await request(method, route, { body: bodyOf(given(), feed) });
      if (turn === asked) say(success, "good");
      return true;
    } catch (thrown) {
      const failure = Failure.from(thrown);
      if (turn === asked) say(sentence(failure.message), "bad", failure);
      return false;
    }
  }

  // Half a URI names some other host, so typing never reaches the sink.
  element.addEventListener("input", () => {
    showFields();
    clearTimeout(typing);
    typing = setTimeout(() => send("POST", `${path}validate`, "The settings are valid."), TYPING_PAUSE_MS);
  });
  probe.addEventListener("click", () => {
    say("Reaching the sink…", "");
    void send("POST", `${path}probe`, "The sink answers, and takes these settings.");
  });
  element.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (isSaving) return;
    const id = feed?.id ?? given().changefeed_id;
    isSaving = true;
    say("Checking and storing…", "");
    if (await (feed ? send("PUT", `changefeeds/${id}`, "Saved.") : send("POST", "changefeeds", "Created."))) {
      await refresh();
      toast(`${feed ? "Saved" : "Created"} ${id}.`);
      location.hash = `#/feeds/${id}`;
    }
    isSaving = false;
  });
  showFields();
  return {
    title,
    element,
    update({ feeds }) {
      const isRunning = feeds.some((it) => it.uid === feed?.uid && runs(it));
      notice.hidden = !isRunning;
      for (const { field, control } of inputs) control.disabled = isRunning && field.name !== "rate_limit";
    },
    close: () => clearTimeout(typing),
  };
}

/**
 * @param {Field} field
 * @param {Feed} [feed]
 */
function input(field, feed) {
  const { name, label, hint, placeholder, choices, isWide } = field;
  const was = (feed && field.of?.(feed)) ?? "";
  const common = { id: name, "aria-describedby": hint && `${name}-hint` };
  const options = Object.entries(choices ?? {})
    .filter(([value]) => !feed || value)
    .map(([value, text]) => html("option", { value, selected: value === was }, text));
  const control = choices
    ? html("select", common, ...options)
    : html("input", { ...common, value: was, placeholder, spellcheck: "false", autocapitalize: "off" });
  const box = html(
    "div",
    { class: isWide ? "field wide" : "field" },
    html("label", { for: name }, label),
    control,
    hint && html("span", { id: `${name}-hint`, class: "note" }, hint),
  );
  return { field, control, box, was };
}
