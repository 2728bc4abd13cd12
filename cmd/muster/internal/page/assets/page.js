// The server renders every view. This fetches them with the token, and keeps the one on show up to date.

const root = document.documentElement;
const byId = (id) => document.getElementById(id);

const POLL_MS = 1500;
const TYPING_MS = 150;
// After STALE_MS with no answer the page says that its view is old, and after TIMEOUT_MS it asks again.
const STALE_MS = 3000;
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
let staleTimer = 0;
let answeredAt = new Date();
// arriving is true from a change of place until its view is on show.
let arriving = false;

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
  if (refused) forget();
  root.classList.toggle("signed-in", Boolean(token.get()));
  notify(refused ? "The server does not take that token." : "");
  document.title = view.title;
  if (shownStep !== currentStep() && byId("frame") && view.getElementById("frame")) changeView(view.querySelector("main"));
  holdingPlace(() => patch(document.querySelector("#frame, #sign-in"), view.querySelector("#frame, #sign-in")));
  if (arriving) byId("search")?.form.reset();
  [shownStep, arriving, answeredAt] = [currentStep(), false, new Date()];
  settleMaps();
}

// setSilence says why the view on show is old, or with "" that it is not.
function setSilence(why) {
  clearTimeout(staleTimer);
  staleTimer = 0;
  root.classList.toggle("offline", Boolean(why));
  if (why) notify(`The server does not answer (${why}).` + (byId("frame") ? ` This is what it said at ${answeredAt.toLocaleTimeString()}.` : ""));
}

function stopAsking() {
  clearTimeout(timer);
  request?.abort();
}

async function refresh() {
  stopAsking();
  const { signal } = (request = new AbortController());
  staleTimer ||= setTimeout(setSilence, STALE_MS, "still waiting");
  try {
    const view = await fetchView(signal);
    if (signal.aborted) return;
    setSilence("");
    show(view);
  } catch (error) {
    if (signal.aborted) return;
    setSilence(error.message);
  }
  timer = setTimeout(poll, POLL_MS);
}

function poll() {
  const wanted = token.get() || !byId("sign-in");
  const paused = root.classList.contains("paused") && !root.classList.contains("offline");
  if (wanted && !document.hidden && (arriving || !paused)) refresh();
}

// arrive shows the view of another step of the history, where refresh keeps the one on show up to date.
function arrive() {
  arriving = true;
  return refresh();
}

async function go(url) {
  history.pushState(null, "", url);
  await arrive();
  if (!new URL(location).searchParams.has("q")) document.querySelector("#view-explain #question")?.focus();
}

// forget drops the token, and all that it was used to see.
function forget() {
  token.set(null);
  leftViews.clear();
  byId("frame")?.replaceWith(byId("signed-out").content.cloneNode(true));
  root.classList.remove("signed-in", "paused");
}

function urlOf(form) {
  return "?" + new URLSearchParams([...new FormData(form)].filter(([, value]) => value));
}

const buttons = {
  pause() {
    if (root.classList.contains("offline")) return refresh();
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
    stopAsking();
    forget();
    setSilence("");
    notify("");
    document.title = "Sign in · Muster";
    byId("token").focus();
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
  if (sameView) history.replaceState(history.state, "", urlOf(form));
  else history.pushState(null, "", urlOf(form));
  arriving = false;
  stopAsking();
  timer = setTimeout(refresh, TYPING_MS);
});

addEventListener("keydown", (event) => {
  if (event.key === "/" && !event.target.matches("input, textarea")) {
    event.preventDefault();
    byId("search")?.select();
    byId("search")?.focus();
  }
});

addEventListener("popstate", arrive);
document.addEventListener("visibilitychange", poll);
addEventListener("DOMContentLoaded", () => {
  settleMaps();
  timer = setTimeout(poll, byId("sign-in") ? 0 : POLL_MS);
});

root.dataset.theme = theme.get() ?? "";
root.classList.add("scripted");
root.classList.toggle("signed-in", Boolean(token.get()));
