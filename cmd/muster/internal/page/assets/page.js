"use strict";
// The server renders every view. This fetches them with the token, and keeps the one on show up to date.

const root = document.documentElement;
const byId = (id) => document.getElementById(id);

const POLL_MS = 1500;
const TYPING_MS = 150;
const TIMEOUT_MS = 30000;

// A browser that is set to block storage throws on any use of it.
function stored(area, key) {
  let value = null;
  try { value = window[area].getItem(key); } catch {}
  return {
    get: () => value,
    set(next) {
      value = next;
      try { next ? window[area].setItem(key, next) : window[area].removeItem(key); } catch {}
    },
  };
}

// Not a cookie, which a browser would send to every other port of the host as well.
const token = stored("sessionStorage", "muster-token");
const theme = stored("localStorage", "muster-theme");

let request = null;
let timer = 0;

// patch makes one node like another and touches only what differs, so that focus, selection,
// scrolling and what has been typed all stay.
function patch(node, wanted) {
  if (node.isEqualNode(wanted)) return;
  if (node.nodeName !== wanted.nodeName || node.id !== wanted.id) return node.replaceWith(wanted);
  if (node.nodeType !== Node.ELEMENT_NODE) return void (node.nodeValue = wanted.nodeValue);
  if (node.nodeName === "DETAILS") wanted.open = node.open;
  for (const name of node.getAttributeNames()) {
    if (!wanted.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  const children = [...node.childNodes];
  const wantedChildren = [...wanted.childNodes];
  wantedChildren.forEach((child, i) => (i < children.length ? patch(children[i], child) : node.append(child)));
  children.slice(wantedChildren.length).forEach((child) => child.remove());
}

function notify(text) {
  byId("notice").textContent = text;
  byId("notice").hidden = !text;
}

async function fetchView(signal) {
  const response = await fetch(location.href, {
    headers: token.get() ? { Authorization: `Bearer ${token.get()}` } : {},
    signal: AbortSignal.any([signal, AbortSignal.timeout(TIMEOUT_MS)]),
  });
  const text = await response.text();
  const view = new DOMParser().parseFromString(text, "text/html");
  if (!response.headers.get("Content-Type")?.startsWith("text/html") || !view.querySelector("#frame, #sign-in")) {
    throw new Error(`${response.status} ${text.slice(0, 200).trim()}`);
  }
  return view;
}

function show(view) {
  const refused = view.getElementById("sign-in") && token.get();
  if (refused) token.set(null);
  root.classList.toggle("signed-in", Boolean(token.get()));
  notify(refused ? "The server does not take that token." : "");
  document.title = view.title;
  patch(document.querySelector("#frame, #sign-in"), view.querySelector("#frame, #sign-in"));
  highlight(document.querySelector(".box:hover"));
}

// stale is true from a change of place until its view is on show.
let stale = false;

async function refresh() {
  clearTimeout(timer);
  request?.abort();
  const { signal } = (request = new AbortController());
  try {
    const view = await fetchView(signal);
    if (signal.aborted) return;
    // Without its ID it is replaced, not patched.
    if (stale) document.querySelector("main")?.removeAttribute("id");
    show(view);
    if (stale) byId("search")?.form.reset();
    stale = false;
    root.classList.remove("offline");
  } catch (error) {
    if (signal.aborted) return;
    root.classList.add("offline");
    notify(`The server does not answer (${error.message}). This is the last that it said.`);
  }
  timer = setTimeout(poll, POLL_MS);
}

function poll() {
  const wanted = token.get() || !byId("sign-in");
  if (wanted && !document.hidden && (stale || !root.classList.contains("paused"))) refresh();
}

// arrive starts a view afresh, where refresh keeps what the visitor has done to it.
function arrive() {
  stale = true;
  return refresh();
}

async function go(url) {
  history.pushState(null, "", url);
  await arrive();
  scrollTo(0, 0);
  if (!new URL(location).searchParams.has("q")) document.querySelector("#view-explain #question")?.focus();
}

function urlOf(form) {
  return "?" + new URLSearchParams([...new FormData(form)].filter(([, value]) => value));
}

function highlight(box) {
  const map = box?.closest(".map");
  document.querySelectorAll(".map.tracing, .map .traced").forEach((node) => node.classList.remove("tracing", "traced"));
  if (!map) return;
  map.classList.add("tracing");
  box.classList.add("traced");
  for (const arrow of map.querySelectorAll(`[data-from="${box.dataset.box}"], [data-to="${box.dataset.box}"]`)) {
    arrow.classList.add("traced");
    for (const end of [arrow.dataset.from, arrow.dataset.to]) map.querySelector(`[data-box="${end}"]`).classList.add("traced");
  }
}

const buttons = {
  pause() {
    root.classList.toggle("paused");
    poll();
  },
  theme() {
    const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    const next = (theme.get() ?? system) === "dark" ? "light" : "dark";
    theme.set(next === system ? null : next);
    root.dataset.theme = theme.get() ?? "";
  },
  "sign-out"() {
    token.set(null);
    arrive();
  },
};

addEventListener("click", (event) => {
  buttons[event.target.closest("button")?.id]?.();
  const link = event.target.closest("a")?.getAttribute("href");
  if (link?.startsWith("?") && !(event.metaKey || event.ctrlKey || event.shiftKey || event.altKey)) {
    event.preventDefault();
    go(link);
  }
});

addEventListener("submit", (event) => {
  event.preventDefault();
  if (event.target.id === "sign-in") {
    token.set(byId("token").value.trim());
    event.target.reset();
    refresh();
  } else if (!event.target.matches("[data-as-you-type]")) {
    go(urlOf(event.target));
  }
});

addEventListener("input", ({ target: { form } }) => {
  if (!form?.matches("[data-as-you-type]")) return;
  // One search is one step of the history, however many keys it takes.
  const sameView = new URL(location).searchParams.get("view") === form.elements.view.value;
  history[sameView ? "replaceState" : "pushState"](null, "", urlOf(form));
  stale = false;
  request?.abort();
  clearTimeout(timer);
  timer = setTimeout(refresh, TYPING_MS);
});

addEventListener("keydown", (event) => {
  if (event.key === "/" && !event.target.matches("input, textarea")) {
    event.preventDefault();
    byId("search")?.select();
    byId("search")?.focus();
  }
});

addEventListener("pointerover", (event) => highlight(event.target.closest?.(".box")));
addEventListener("focusin", (event) => highlight(event.target.closest?.(".box")));
addEventListener("popstate", arrive);
document.addEventListener("visibilitychange", poll);
addEventListener("DOMContentLoaded", () => (byId("sign-in") ? poll() : (timer = setTimeout(poll, POLL_MS))));

root.dataset.theme = theme.get() ?? "";
root.classList.add("scripted");
root.classList.toggle("signed-in", Boolean(token.get()));
