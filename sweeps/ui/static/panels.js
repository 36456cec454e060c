// Keeps each element with `data-panel` up to date. It is fetched for the view, with its own `data-with` on top.

import { ask, view } from "./address.js";
import { show } from "./charts.js";
import { morph } from "./morph.js";

const PAUSE = 700; // ms at least between two looks; a slow panel is asked for more seldom
const wakers = new Map();
const offline = document.getElementById("offline");

// A panel that is out of sight is left as it is until it comes back, which spares the server.
const outOfSight = new WeakSet();
const sight = new IntersectionObserver(
  (entries) => {
    for (const { target, isIntersecting } of entries) {
      if (!isIntersecting) outOfSight.add(target);
      else if (outOfSight.delete(target)) wakers.get(target)?.();
    }
  },
  { rootMargin: "150px" },
);

export function wakeAll() {
  for (const wake of wakers.values()) wake();
}

export function followAll() {
  for (const element of document.querySelectorAll("[data-panel]")) {
    if (!wakers.has(element)) follow(element);
  }
}

async function follow(element) {
  let seen = "";
  sight.observe(element);
  while (element.isConnected) {
    const woken = new Promise((wake) => wakers.set(element, wake));
    const began = performance.now();
    if (element.firstElementChild?.matches(".loading")) seen = "";
    if (!document.hidden && !(seen && outOfSight.has(element))) seen = await refresh(element, seen);
    const pause = Math.max(PAUSE, Math.min(2 * (performance.now() - began), 20000));
    await Promise.race([woken, new Promise((wake) => setTimeout(wake, element.matches(".brief") ? 5 * pause : pause))]);
  }
  wakers.delete(element);
  sight.unobserve(element);
}

// Returns the digest of what the element now shows.
async function refresh(element, seen) {
  const asked = location.hash;
  let answer;
  let content;
  try {
    answer = await ask(`panel/${element.dataset.panel}`, { view: `${view()}&${element.dataset.with ?? ""}`, seen });
    content = answer.status === 200 && (await answer.json());
  } catch {
    answer = null;
  }
  offline.hidden = Boolean(answer?.ok);
  offline.textContent = answer
    ? "The server has been restarted. Open the address that it printed; this view then works again."
    : "No connection to “sweeps ui”, so this page is out of date. The sweeps go on. Trying again…";
  if (!content || asked !== location.hash) return seen;
  await fill(element, content);
  return answer.headers.get("X-Digest");
}

function fill(element, { html, charts }) {
  const log = element.querySelector("[data-follow]");
  const isAtEnd = !log || log.scrollHeight - log.scrollTop - log.clientHeight < 30;
  morph(element, Object.assign(document.createElement("template"), { innerHTML: html }).content);
  if (isAtEnd) element.querySelector("[data-follow]")?.scrollTo(0, 1e9);
  followAll();
  element.dispatchEvent(new Event("filled", { bubbles: true }));
  const own = [...element.querySelectorAll("[data-chart]")].filter((each) => Object.hasOwn(charts, each.dataset.chart));
  return Promise.all(own.map((each) => show(each, charts[each.dataset.chart])));
}
