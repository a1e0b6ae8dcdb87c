// Keeps the page live and sends its forms in place. Without it, all works by reloading.

import { patchChildren } from "./patch.js";
import { measure } from "./settle.js";

const HEADERS = { "X-Requested-With": "fetch" };
const UNREACHABLE = "Can't reach legionpy ui. Is it still running?";
const main = document.querySelector("main");
const connection = document.querySelector("#connection");
const search = document.querySelector("[type=search]");

// Drafts outlast a reload, and a visit to another page.

const draftName = (field) => `draft:${field.form.getAttribute("action")}`;

function saveDraft(field) {
  try {
    if (field.value) sessionStorage.setItem(draftName(field), field.value);
    else sessionStorage.removeItem(draftName(field));
  } catch {
    // Storage is full or switched off. The text is still in its box.
  }
}

function restoreDrafts(root) {
  for (const field of root.querySelectorAll("[data-draft]")) {
    try {
      field.value ||= sessionStorage.getItem(draftName(field)) ?? "";
    } catch {
      return;
    }
  }
}

// Staying live

const hooks = {
  added: restoreDrafts,
  mayRemove(element) {
    const typed = [...element.querySelectorAll("[data-draft]")].find((field) => field.value);
    if (!typed || element.querySelector("[aria-busy]")) return true;
    for (const button of element.querySelectorAll("button")) button.disabled = true;
    say(typed.form, "This is no longer waiting. What you typed was not sent.");
    return false;
  },
};

const latestRequest = new WeakMap();

async function refresh(region) {
  const request = fetch(region.dataset.src, {
    headers: { ...HEADERS, "If-None-Match": region.dataset.version ?? "" },
  });
  latestRequest.set(region, request);
  const response = await request;
  const body = await response.text();
  if (latestRequest.get(region) !== request) return;
  if (region === main) report(response.status >= 400 ? body : "");
  if (!response.ok) return;

  const page = new DOMParser().parseFromString(body, "text/html");
  const focused = document.activeElement;
  const root = document.documentElement;
  const follows = main.matches(".conversation") && root.scrollHeight - scrollY - innerHeight < 60;
  patchChildren(region, page.querySelector("[data-src]"), hooks);
  region.dataset.version = response.headers.get("ETag");
  if (region === main) document.title = page.title;
  if (focused !== document.activeElement) {
    (focused.isConnected ? focused : document.querySelector("#end"))?.focus({ preventScroll: true });
  }
  if (follows && !region.dataset.opened) scrollTo(scrollX, root.scrollHeight);
  delete region.dataset.opened;
  measure({ scrolledItself: follows });
}

function report(text) {
  if (connection.textContent !== text) connection.textContent = text;
}

async function refreshAll() {
  try {
    for (const region of document.querySelectorAll("[data-src]")) {
      if (region.isConnected && !region.closest("details:not([open])")) await refresh(region);
    }
  } catch {
    report(UNREACHABLE);
  }
}

async function stayLive() {
  await refreshAll();
  setTimeout(stayLive, document.hidden ? 5000 : 700);
}

// Forms

function say(form, text) {
  form.querySelector(".problem").textContent = text;
}

async function submit(form) {
  const field = form.querySelector("[data-draft]");
  const sent = field?.value;
  const response = await fetch(form.action, {
    method: "POST",
    headers: HEADERS,
    body: new URLSearchParams(new FormData(form)),
  });
  const body = await response.text();
  if (!response.ok) return body;
  if (field && field.value.startsWith(sent)) {
    field.value = field.value.slice(sent.length); // more may have been typed meanwhile
    saveDraft(field);
  }
  if (form.elements.key) form.elements.key.value = crypto.randomUUID();
  const showsLatest = main.matches(".conversation") && !/[?&]end=/.test(main.dataset.src);
  if (showsLatest) await refreshAll();
  else location.assign(body);
  return "";
}

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (form.method !== "post") return;
  event.preventDefault();
  if (form.ariaBusy) return;
  form.ariaBusy = "true";
  say(form, "");
  const problem = await submit(form).catch(() => UNREACHABLE);
  form.ariaBusy = null;
  if (form.isConnected) say(form, problem);
  else if (problem) {
    // The call was settled by someone else while this request was on its way.
    const typed = form.querySelector("[data-draft]")?.value;
    const notice = Object.assign(document.createElement("p"), { className: "problem", role: "alert" });
    notice.textContent = typed ? `${problem}\nWhat you typed was not sent:\n${typed}` : problem;
    notice.dataset.stale = "";
    document.querySelector("#end").prepend(notice);
  }
});

let searchTimer;

document.addEventListener("input", ({ target }) => {
  if (target.matches("[data-draft]")) saveDraft(target);
  if (target !== search) return;
  clearTimeout(searchTimer);
  searchTimer = setTimeout(() => {
    main.dataset.src = `./?${new URLSearchParams(new FormData(search.form))}`;
    history.replaceState(null, "", main.dataset.src);
    refreshAll();
  }, 150);
});

document.addEventListener("keydown", (event) => {
  const { target, key } = event;
  if (key === "Enter" && (event.ctrlKey || event.metaKey) && target.matches("textarea")) {
    target.form?.querySelector("button").click();
  } else if (key === "/" && search && !target.matches("input, textarea, select")) {
    event.preventDefault();
    search.focus();
  }
});

document.addEventListener("click", ({ target }) => {
  const region = target.closest(".child > summary")?.nextElementSibling;
  if (!region) return;
  region.dataset.opened = "yes"; // the reader is looking here, so the page must not scroll away
  refresh(region).catch(() => report(UNREACHABLE));
});

document.addEventListener("visibilitychange", () => document.hidden || refreshAll());

restoreDrafts(document);
stayLive();
