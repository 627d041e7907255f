// A button acts only once it has stood still for long enough to have been seen.
//
// `data-means` marks a form, or what opens one, with the thing that it acts on. A redraw never gives such an element
// another meaning, but replaces it. So it is enough to watch for buttons that are new, or in a new place.

const HOLD_MS = 800;
const TOLERANCE_PX = 4;
const BUTTONS = "[data-means] button:not([data-closes])";

const holds = new WeakMap();
let beganOnHold = false;

function hold(button) {
  release(button);
  holds.set(button, setTimeout(release, HOLD_MS, button));
  button.ariaDisabled = "true";
}

function release(button) {
  clearTimeout(holds.get(button));
  holds.delete(button);
  button.ariaDisabled = null;
}

export const isHeld = (form) => [...form.querySelectorAll(BUTTONS)].some((button) => holds.has(button));

export function holdAll(within = document) {
  within.querySelectorAll(BUTTONS).forEach(hold);
}

const places = () => new Map([...document.querySelectorAll(BUTTONS)].map((button) => [button, button.getBoundingClientRect()]));

// Every change that the user did not make goes through here.
export function redraw(change) {
  const before = places();
  change();
  for (const [button, now] of places()) {
    const was = before.get(button);
    if (!was || Math.hypot(now.x - was.x, now.y - was.y) > TOLERANCE_PX) hold(button);
    else if (holds.has(button)) button.ariaDisabled = "true";
  }
}

const buttonOf = (event) => event.target.closest?.(BUTTONS);

function swallow(event) {
  event.preventDefault();
  event.stopImmediatePropagation();
}

// A press counts from its start, however late it is let go.
addEventListener("pointerdown", (event) => (beganOnHold = holds.has(buttonOf(event))), true);

addEventListener("keydown", (event) => {
  if (!["Enter", " "].includes(event.key)) return;
  if (!event.repeat) beganOnHold = holds.has(buttonOf(event));
  // A key that is kept down would open a dialog, and go on to confirm it.
  else if (buttonOf(event) || (event.key === "Enter" && event.target.matches("input"))) swallow(event);
}, true);

// Whoever keeps clicking is not reading, so the hold starts again. The second click of two is never a new decision.
addEventListener("click", (event) => {
  const button = buttonOf(event);
  if (button && (beganOnHold || holds.has(button) || event.detail > 1)) {
    swallow(event);
    if (!button.form?.ariaBusy) hold(button);
  }
  beganOnHold = false;
}, true);

// Whoever fills a form in has seen it.
addEventListener("input", ({ target }) => target.form?.querySelectorAll(BUTTONS).forEach(release), true);

// These bring buttons into sight.
addEventListener("close", () => holdAll(), true);
addEventListener("pageshow", () => holdAll());
document.addEventListener("visibilitychange", () => holdAll());
holdAll();
