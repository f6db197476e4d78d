// The page that asks for the node's token.

import { token } from "./api.js";
import { html } from "./dom.js";

/**
 * @param {() => Promise<void>} refresh it closes this page if the token is right
 * @returns {import("./parts.js").Page}
 */
export function tokenPage(refresh) {
  const rules = { required: true, pattern: "\\s*[!-~]+\\s*" };
  const input = html("input", { id: "token", type: "password", autocomplete: "current-password", ...rules });
  const verdict = html("p", { class: "verdict bad", role: "alert" });
  const element = html(
    "form",
    { class: "card gate" },
    html("h1", {}, "This node asks for its token"),
    html("p", { class: "note" }, "It is in the node's --token-file. This tab keeps it until it is closed."),
    html("div", { class: "field" }, html("label", { for: "token" }, "Token"), input),
    verdict,
    html("button", { class: "primary" }, "Open the console"),
  );
  element.addEventListener("submit", async (event) => {
    event.preventDefault();
    verdict.textContent = "";
    token.set(input.value.trim());
    await refresh();
    if (!token.get()) verdict.textContent = "The node does not take this token.";
    input.select();
  });
  return { title: "Token", element };
}
