// The page's controls. Each changes the address, and the panels follow that.

import { ask, change, view } from "./address.js";
import { plotly } from "./charts.js";
import { followAll, wakeAll } from "./panels.js";

const dialog = document.querySelector("dialog");
const said = document.getElementById("said");
const filter = () => document.querySelector("input[name=filter]");
const place = () => ["screen", "sweep", "run"].map((name) => view().getAll(name)).join("/");
let [shownPlace, typing, saying] = [place()];

function say(text) {
  Object.assign(said, { textContent: text, hidden: false });
  clearTimeout(saying);
  saying = setTimeout(() => Object.assign(said, { hidden: true }), 3000 + 40 * text.length);
}

function showFilter() {
  const [field, text] = [filter(), view().get("filter") ?? ""];
  if (field && field.value !== text && !typing) field.value = text;
}

async function cancel({ cancel: what, ask: question }) {
  document.getElementById("question").textContent = question;
  dialog.returnValue = "no";
  dialog.showModal();
  await new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
  if (dialog.returnValue !== "yes") return;
  say("Cancelling…");
  const answer = await ask("cancel", what, { method: "POST" }).catch(() => null);
  say(answer ? await answer.text() : "There is no connection, so nothing was cancelled.");
}

addEventListener("hashchange", () => {
  if (shownPlace !== place()) {
    shownPlace = place();
    document
      .querySelector("main")
      .replaceChildren(Object.assign(document.createElement("p"), { className: "loading", textContent: "Loading…" }));
    scrollTo(0, 0);
  }
  showFilter();
  wakeAll();
});
document.addEventListener("visibilitychange", wakeAll);
document.addEventListener("filled", () => {
  showFilter();
  if (view().has("sweep")) plotly(); // it loads while the server works
  document.title = document.querySelector("h1")?.textContent ?? "Sweeps";
});
document.addEventListener("input", ({ target }) => {
  if (target.name === "filter") {
    clearTimeout(typing);
    typing = setTimeout(() => {
      typing = null;
      change("filter", [target.value], true);
    }, 120);
  } else if (target.type === "checkbox") {
    const others = view()
      .getAll(target.name)
      .filter((value) => value !== target.value);
    change(target.name, target.checked ? [...others, target.value] : others, target.name === "pick");
  } else change(target.name, [target.value]);
});
document.addEventListener("click", async ({ target }) => {
  if (target.matches("dialog button")) dialog.close(target.value);
  else if (target.matches("[data-cancel]")) await cancel(target.dataset);
  else if (target.matches("[data-copy]")) {
    await navigator.clipboard.writeText(target.previousElementSibling.textContent);
    say("Copied.");
  }
});
document.addEventListener("keydown", (event) => {
  if (event.key === "/" && filter() && !event.target.matches("input, select")) {
    event.preventDefault();
    filter().focus();
  }
});
followAll();
