// The boxes by which several calls are chosen, to be approved together.

const isEdited = (box) => box.closest(".pending").querySelector("[data-key=edit][open]");
const boxes = () => [...document.querySelectorAll("[name=call]:enabled")].filter((box) => !isEdited(box));

export function countTicks() {
  const all = document.querySelector("#all");
  if (!all) return;
  const ticked = boxes().filter((box) => box.checked).length;
  all.checked = ticked > 0 && ticked === boxes().length; // a call that arrives later isn't ticked
  const words = ticked ? `Approve ${ticked} selected` : "Approve selected";
  const button = all.form.querySelector("button");
  if (button.textContent !== words) button.textContent = words;
}

document.addEventListener("input", ({ target }) => {
  if (target.id === "all") for (const box of boxes()) box.checked = target.checked;
  if (target.type === "checkbox") countTicks();
});

// A call is either edited or approved as it was proposed, so opening or closing its edit resets it.
document.addEventListener(
  "toggle",
  ({ target }) => {
    if (target.dataset.key !== "edit") return;
    if (!target.open) target.querySelector("form").reset();
    for (const box of target.closest(".pending").querySelectorAll("[name=call]")) box.checked = false;
    countTicks();
  },
  true,
);

// Enter on a box would send its form.
document.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && event.target.type === "checkbox") event.preventDefault();
});
