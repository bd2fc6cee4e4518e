// Makes a click do what its user aimed at, although pages change by themselves and after a first click.
const PRESSABLE = "a, button";
const TARGETS = `${PRESSABLE}, input, select, textarea, label, [role=treeitem], tr:has(a)`;
// For this long, what follows from a click may move the thing that was clicked.
const AFTER_CLICK_MS = 1000;

const notice = document.querySelector("#held");
const held = new Map(); // the newest waiting update of each part
let position;
let aimed;
let isPressed = false;
let isChanging = false;
let lastClick = {};

const targetHere = () => position && document.elementFromPoint(...position)?.closest(TARGETS);

/** What stays the same when a refresh rebuilds the element. */
function identityOf(target) {
  if (target?.matches("tr")) return `row ${target.querySelector("a").href}`;
  return target?.dataset.key ?? target?.href ?? target;
}

/** Returns whether the change stands. */
function tryChange(part, change) {
  const target = targetHere();
  const isAimedAt = identityOf(target) === aimed;
  // A browser drops the click if its element leaves the page between the press and the release.
  if (isAimedAt && isPressed && part.contains(target)) return false;
  const { scrollX, scrollY } = window;
  const undo = change();
  if (!isAimedAt || identityOf(targetHere()) === aimed) return true;
  undo();
  scrollTo(scrollX, scrollY);
  return false;
}

/**
 * Changes the element `part`, unless that takes away what the pointer is on: then it waits until the pointer has
 * left. `change` returns a function that undoes it. Without one, only what waits for `part` is dropped.
 */
export function changeSteadily(part, change) {
  held.delete(part);
  if (change && (isChanging || !aimed)) change();
  else if (change) {
    isChanging = true;
    try {
      if (!tryChange(part, change)) held.set(part, change);
    } finally {
      isChanging = false;
    }
  }
  notice.hidden = held.size === 0;
}

function release() {
  for (const [part, change] of [...held]) changeSteadily(part, change);
}

function aimAt(target) {
  const identity = target?.disabled ? undefined : identityOf(target);
  const wasJustClicked = identity === lastClick.identity && performance.now() - lastClick.at < AFTER_CLICK_MS;
  if (identity === aimed || (identity && wasJustClicked && !aimed)) return;
  aimed = identity;
  release();
}

function follow({ clientX, clientY, buttons }) {
  [position, isPressed] = [[clientX, clientY], buttons > 0];
  aimAt(targetHere());
}

function forget() {
  [position, isPressed] = [undefined, false];
  aimAt(undefined);
}

/** The second half of a double click would land on whatever the first half put there. */
function click(event) {
  const target = event.target.closest(TARGETS);
  const [identity, isPressable] = [identityOf(target), Boolean(target?.matches(PRESSABLE))];
  const turnsPages = identity === lastClick.identity && target?.closest(".pager");
  if (event.detail > 1 && (isPressable || lastClick.isPressable) && !turnsPages) {
    event.preventDefault();
    event.stopPropagation();
    return;
  }
  lastClick = { identity, isPressable, at: performance.now() };
  if (!isPressable) return;
  // The click's own handler goes first, so that it finds the page as its user saw it.
  aimed = undefined;
  setTimeout(release);
}

const listen = (type, listener) => addEventListener(type, listener, { capture: true });
listen("pointermove", follow);
listen("pointerdown", follow);
listen("pointerup", () => {
  isPressed = false;
  setTimeout(release);
});
listen("click", click);
listen("scroll", () => aimed && aimAt(targetHere()));
listen("keydown", ({ target }) => target.matches("input, textarea") || forget());
listen("change", ({ target }) => target.matches("select") && forget());
listen("hashchange", forget);
document.documentElement.addEventListener("pointerleave", forget);

/** Runs what the user asked for by pressing, which may move anything. */
export function atOnce(change) {
  aimed = undefined;
  change();
  release();
}
