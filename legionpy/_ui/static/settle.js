// Keeps a press that was meant for one button off another. A button rests, dimmed, until it has
// stood in one place for a moment, and a press in that time does nothing but start the rest anew.
// Places are measured, so it doesn't matter what moved it. Only what the reader does is excused.

const REST = 1200; // ms, as in actions.py and page.css
const BUTTONS = "form[method=post] button:not([popover] *)"; // which is a second question already
const notice = document.querySelector("#ignored");
let known = new WeakMap();
let jumps = 0;
let beganBadly = false;
let noticeTimer;

const rests = (button, now) => now < known.get(button).until;

// `scrolledItself` tells the page's own scrolling from the reader's.
export function measure({ scrolledItself = false, byReader = false } = {}) {
  if (scrolledItself) jumps++;
  const now = performance.now();
  const layout = `${document.documentElement.scrollHeight} ${jumps}`;
  for (const button of document.querySelectorAll(BUTTONS)) {
    const { x, y } = button.getBoundingClientRect();
    const old = known.get(button);
    const place = { x, y, left: x + scrollX, top: y + scrollY, layout, disabled: button.disabled };
    const differs = (...axes) => axes.some((axis) => Math.abs(place[axis] - old[axis]) > 2);
    const isNew = old?.disabled !== button.disabled;
    const moved = !isNew && differs("x", "y") && (differs("left", "top") || layout !== old.layout);
    known.set(button, { ...place, until: isNew || (moved && !byReader) ? now + REST : old.until });
    button.ariaDisabled = rests(button, now) ? "true" : null;
  }
}

// A press is judged at its start too: the button may wake while a finger is on it.
function begin({ target, repeat, timeStamp }) {
  measure();
  const button = target.closest(BUTTONS);
  beganBadly = Boolean(repeat || (button && rests(button, timeStamp)));
}

function press(event) {
  const button = event.target.closest(BUTTONS);
  const isSpoiled = beganBadly || event.detail > 1; // the system's own double click may be slower
  beganBadly = false;
  measure();
  if (event.target.closest("a")) jumps++; // it may be to a place on this page
  if (!button) return;

  // Enter in a box that holds text can only have been meant for that box's form.
  const box = document.activeElement;
  const isTyped = !event.detail && box.form === button.form && box !== button && box.value;
  const isIgnored = isSpoiled || (!isTyped && rests(button, event.timeStamp));
  known.get(button).until = performance.now() + REST;
  if (isIgnored) event.preventDefault();
  if (button.form.ariaBusy) return; // the first press was taken, and the form shows that
  notice.textContent = isIgnored
    ? `That press on “${button.textContent}” was ignored: the button had just moved, appeared ` +
      "or been pressed. Check it, and press again once it is no longer dimmed."
    : "";
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => (notice.textContent = ""), 8000);
}

addEventListener("pointerdown", begin, true);
addEventListener("keydown", (event) => ["Enter", " "].includes(event.key) && begin(event), true);
addEventListener("click", press, true);
addEventListener("input", () => measure({ byReader: true })); // a box grows with its text
addEventListener("visibilitychange", () => {
  known = new WeakMap(); // a tab that comes to the front puts all its buttons under the pointer
  measure();
});
setInterval(measure, 100);
measure();
