// Keeps the end of a conversation in view, until the reader goes elsewhere. Following is a state,
// and only the reader ends it: a picture that loads late makes the page grow, and that must not.

import { measure } from "./settle.js";

const NEAR = 60; // px
const root = document.documentElement;
const main = document.querySelector("main.conversation");
let follows = Boolean(main) && location.hash === "#end";
let lastY = scrollY;

// The bottom, unless the first call that waits would then be out of sight.
function target() {
  const top = document.querySelector("#end").getBoundingClientRect().top + scrollY;
  return Math.min(root.scrollHeight - innerHeight, top - innerHeight / 3);
}

function noteScroll() {
  if (scrollY < lastY && scrollY < target() - NEAR) follows = false;
  lastY = scrollY;
}

function keepUp() {
  noteScroll(); // its event may not have come yet
  const moves = follows && scrollY < target() - 1;
  if (moves) scrollTo(scrollX, target());
  lastY = scrollY;
  measure({ scrolledItself: moves });
}

// Does the change, and follows it if the reader was at the end.
export function following(change) {
  if (main) {
    noteScroll();
    follows ||= scrollY > target() - NEAR;
  }
  change();
  lastY = scrollY;
  if (main) keepUp();
  else measure();
}

if (main) {
  new ResizeObserver(keepUp).observe(main);
  addEventListener("scroll", noteScroll);
  // What the reader opens or types makes the page grow too, and is where they are looking.
  addEventListener("click", ({ target }) => target.closest("summary") && (follows = false));
  addEventListener("input", () => (follows = false));
}
