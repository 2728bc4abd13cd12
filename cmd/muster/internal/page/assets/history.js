// Back and Forward return to a view as it was left. The browser cannot see to that, since the script fetches the views.

const MAX_LEFT_VIEWS = 20;

// leftViews has, for each step of the history, what was on show when the visitor left it.
const leftViews = new Map();

// currentStep returns the ID of the present step of the history.
function currentStep() {
  if (!history.state) history.replaceState(Math.random(), "");
  return history.state;
}

// shownStep is the step whose view is on show.
let shownStep = currentStep();

function rememberView() {
  const main = document.querySelector("main");
  const { anchorNode, anchorOffset, focusNode, focusOffset } = getSelection();
  leftViews.delete(shownStep);
  leftViews.set(shownStep, {
    main,
    focus: document.activeElement,
    selection: [anchorNode, anchorOffset, focusNode, focusOffset],
    scrolled: [document.scrollingElement, ...main.querySelectorAll(".map")].map((node) => [node, node.scrollLeft, node.scrollTop]),
  });
  if (leftViews.size > MAX_LEFT_VIEWS) leftViews.delete(leftViews.keys().next().value);
}

// restoreView puts back the view that was left at the present step, and reports whether there is one.
function restoreView() {
  const left = leftViews.get(currentStep());
  if (!left) return false;
  document.querySelector("main").replaceWith(left.main);
  left.main.querySelectorAll("form").forEach((form) => form.reset());
  if (left.main.contains(left.focus)) left.focus.focus({ preventScroll: true });
  const [anchor, , focus] = left.selection;
  if (left.main.contains(anchor) && left.main.contains(focus)) getSelection().setBaseAndExtent(...left.selection);
  for (const [node, x, y] of left.scrolled) node.scrollTo(x, y);
  return true;
}

// changeView takes the view on show away, for that of the present step: as it was left, or else a fetched one.
function changeView(fetched) {
  rememberView();
  if (restoreView()) return;
  document.querySelector("main").replaceWith(fetched.cloneNode(true));
  scrollTo(0, 0);
}

// A reload is the browser's own to restore.
addEventListener("pageshow", () => (history.scrollRestoration = "manual"));
addEventListener("pagehide", () => (history.scrollRestoration = "auto"));
