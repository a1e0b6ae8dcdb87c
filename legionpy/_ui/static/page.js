// Keeps the page live and sends its forms in place. Without it, all works by reloading.

import { following } from "./follow.js";
import { patchChildren } from "./patch.js";
import { countTicks } from "./ticks.js";

const HEADERS = { "X-Requested-With": "fetch" };
const UNREACHABLE = "Can't reach legionpy ui. Is it still running?";
const main = document.querySelector("main");
const connection = document.querySelector("#connection");
const search = document.querySelector("[type=search]");
const by = document.querySelector("#by");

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

// So does the name of whoever decides, in every tab.

try {
  if (by) by.value = localStorage.getItem("by") ?? "";
  by?.addEventListener("input", () => localStorage.setItem("by", by.value));
} catch {
  // Storage is switched off, so it is typed on each page.
}

// Staying live

const hooks = {
  added: restoreDrafts,
  mayRemove(element) {
    const boxes = [...element.querySelectorAll("[data-draft], [data-edit]")];
    const typed = boxes.find((box) => box.value !== box.defaultValue);
    if (!typed || element.querySelector("[aria-busy], [data-sent]")) return true;
    for (const each of element.querySelectorAll("button, [type=checkbox]")) each.disabled = true;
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
  const card = focused?.closest(".pending");
  const cards = [...document.querySelectorAll(".pending")];
  const patch = () => patchChildren(region, page.querySelector("[data-src]"), hooks);
  if (region.dataset.opened) patch();
  else following(patch);
  delete region.dataset.opened;
  region.dataset.version = response.headers.get("ETag");
  if (region === main) document.title = page.title;
  if (focused !== document.activeElement) {
    // From a call that was decided, Tab goes on to the next that waits.
    const later = card ? cards.slice(cards.indexOf(card)) : [];
    const next = [focused, ...later].find((each) => each.isConnected);
    (next ?? document.querySelector("#end"))?.focus({ preventScroll: true });
  }
  countTicks();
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
  const began = performance.now();
  await refreshAll();
  // A search of a large store takes a while, and must leave the store to others most of the time.
  const pause = search?.value ? Math.max(700, 10 * (performance.now() - began)) : 700;
  setTimeout(stayLive, document.hidden ? 5000 : Math.min(pause, 5000));
}

// Forms

function say(form, text) {
  form.querySelector(".problem").textContent = text;
}

function contentOf(form) {
  const data = new FormData(form);
  if (data.has("by")) data.set("by", by.value);
  return form.enctype === "multipart/form-data" ? data : new URLSearchParams(data);
}

async function submit(form) {
  const field = form.querySelector("[data-draft]");
  const sent = field?.value;
  const chosen = form.elements.files;
  const size = [...(chosen?.files ?? [])].reduce((sum, file) => sum + file.size, 0);
  if (size > chosen?.dataset.most) {
    return `The files are over ${chosen.dataset.mostText}, the most that the working folder holds.`;
  }
  const response = await fetch(form.action, { method: "POST", headers: HEADERS, body: contentOf(form) });
  const body = await response.text();
  if (!response.ok) return body;
  if (field && field.value.startsWith(sent)) {
    field.value = field.value.slice(sent.length); // more may have been typed meanwhile
    saveDraft(field);
  }
  if (chosen) chosen.value = "";
  if (form.closest(".pending")) form.dataset.sent = "";
  if (form.closest("[popover]")?.matches(":popover-open")) form.closest("[popover]").hidePopover();
  if (form.elements.key) form.elements.key.value = crypto.randomUUID();
  const showsLatest = main.matches(".conversation, .queue") && !/[?&]end=/.test(main.dataset.src);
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
  document.querySelector("[data-notice]")?.remove();
  const problem = await submit(form).catch(() => UNREACHABLE);
  form.ariaBusy = null;
  if (form.isConnected && form.id !== "several") say(form, problem);
  else if (problem) {
    // The form is gone, or will be with its calls. Someone else may have decided them meanwhile.
    const typed = form.querySelector("[data-draft]")?.value;
    const notice = Object.assign(document.createElement("p"), { className: "problem", role: "alert" });
    notice.textContent = typed ? `${problem}\nWhat you typed was not sent:\n${typed}` : problem;
    notice.dataset.stale = "";
    notice.dataset.notice = "";
    document.querySelector("#end").prepend(notice);
    notice.scrollIntoView({ block: "nearest" });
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
