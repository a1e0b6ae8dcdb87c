// The boxes by which several calls are chosen, to be approved together.

const boxes = () => [...document.querySelectorAll("[name=call]:enabled")];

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

// Enter on a box would send its form.
document.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && event.target.type === "checkbox") event.preventDefault();
});
