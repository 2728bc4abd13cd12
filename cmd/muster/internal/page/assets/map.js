// What the map does by itself: it traces the calls of one box, and keeps the box that it is about in view.

function trace(box) {
  const map = box?.closest(".map");
  document.querySelectorAll(".map.tracing, .map .traced").forEach((node) => node.classList.remove("tracing", "traced"));
  if (!map) return;
  map.classList.add("tracing");
  box.classList.add("traced");
  for (const arrow of map.querySelectorAll(`[data-from="${box.dataset.box}"], [data-to="${box.dataset.box}"]`)) {
    arrow.classList.add("traced");
    for (const end of [arrow.dataset.from, arrow.dataset.to]) map.querySelector(`[data-box="${end}"]`).classList.add("traced");
  }
}

// centred has the key of the box that each map was last scrolled to. After that, the visitor scrolls.
const centred = new WeakMap();

function settleMaps() {
  trace(document.querySelector(".box:hover") ?? document.querySelector(".box:focus-within"));
  for (const map of document.querySelectorAll(".map")) {
    const box = map.querySelector(".box.centre") ?? (centred.has(map) ? null : map.querySelector(".box.bad, .box.warn"));
    if (box && centred.get(map) !== box.dataset.key) {
      const [inner, outer] = [box.querySelector("rect").getBoundingClientRect(), map.getBoundingClientRect()];
      map.scrollBy(inner.x + inner.width / 2 - outer.x - outer.width / 2, inner.y + inner.height / 2 - outer.y - outer.height / 2);
    }
    centred.set(map, box?.dataset.key);
  }
}

addEventListener("pointerover", (event) => trace(event.target.closest?.(".box")));
addEventListener("focusin", (event) => trace(event.target.closest?.(".box")));
