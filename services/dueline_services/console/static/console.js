// Keeps a page fresh while somebody is looking at it. Everything works without this file.
const EVERY_MS = 5000;
const ABSENT_MS = 15 * 60 * 1000;
let lastSeen = Date.now();
let isFetching = false;

for (const event of ["pointermove", "keydown", "scroll"]) {
  addEventListener(event, () => (lastSeen = Date.now()), { passive: true });
}

function isInUse(main) {
  const isEdited = (field) => field.value !== field.defaultValue;
  return (
    main.querySelector("details[data-toggled], :focus-visible") ||
    [...main.querySelectorAll("input, textarea")].some(isEdited) ||
    !getSelection().isCollapsed
  );
}

async function refresh() {
  const main = document.querySelector("main[data-live]");
  if (!main || document.hidden || isFetching) return;
  const note = document.querySelector("#freshness");
  if (Date.now() - lastSeen > ABSENT_MS || isInUse(main)) {
    note.textContent = "not refreshing";
    return;
  }
  isFetching = true;
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(30000) });
    if (response.redirected) return location.reload();
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (isInUse(main)) return;
    const scrolled = [...main.querySelectorAll(".scroll, pre")].map((it) => [it.scrollLeft, it.scrollTop]);
    const fresh = page.querySelector("main");
    fresh.dataset.live = ""; // an error page too, so that it recovers
    main.replaceWith(fresh);
    fresh.querySelectorAll(".scroll, pre").forEach((it, n) => it.scrollTo(...(scrolled[n] ?? [0, 0])));
    document.querySelector("#clock").replaceWith(page.querySelector("#clock"));
  } catch {
    note.textContent = "the console does not answer";
  } finally {
    isFetching = false;
  }
}

addEventListener("click", (event) => {
  // A double click on "Run now" would run a series twice.
  if (event.detail > 1 && event.target.closest("form[method=post] button")) event.preventDefault();
  event.target.closest("summary")?.parentElement.toggleAttribute("data-toggled");
});
document.addEventListener("visibilitychange", () => {
  lastSeen = Date.now();
  refresh();
});
setInterval(refresh, EVERY_MS);
