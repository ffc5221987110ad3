// Keeps every [data-live] element current, and counts down every [data-seconds].
"use strict";

const withoutTokens = (element) => element.innerHTML.replace(/name="csrfmiddlewaretoken" value="\w+"/g, "");
const regions = () => [...document.querySelectorAll("[data-live]")];
const served = new Map(regions().map((region) => [region.id, withoutTokens(region)]));

function isInUse(region) {
  const selection = getSelection();
  const fields = [...region.querySelectorAll("textarea, input[type=text]")];
  return (
    (!selection.isCollapsed && region.contains(selection.anchorNode)) ||
    fields.some((field) => field === document.activeElement || field.value !== field.defaultValue)
  );
}

// Whatever has an id keeps its focus, its scroll position, and being open.
function replace(region, fresh) {
  const focused = region.contains(document.activeElement) && document.activeElement.id;
  const kept = [...region.querySelectorAll("[id]")].map((old) => [old.id, old.open, old.scrollLeft, old.scrollTop]);
  served.set(region.id, withoutTokens(fresh));
  region.replaceChildren(...fresh.childNodes);
  for (const [id, open, left, top] of kept) {
    const element = document.getElementById(id);
    if (element && open) element.open = true;
    if (element && (left || top)) element.scrollTo(left, top);
  }
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
}

async function refresh() {
  if (document.hidden) return;
  const offline = document.getElementById("offline");
  try {
    const answer = await fetch(location.href, { headers: { "X-Live": "1" }, signal: AbortSignal.timeout(15000) });
    if (answer.redirected) return location.reload(); // The session has ended.
    if (!answer.ok) throw new Error(answer.statusText);
    const page = new DOMParser().parseFromString(await answer.text(), "text/html");
    document.title = page.title;
    for (const region of regions()) {
      const fresh = page.getElementById(region.id);
      if (fresh && withoutTokens(fresh) !== served.get(region.id) && !isInUse(region)) replace(region, fresh);
    }
    offline.hidden = true;
  } catch {
    offline.hidden = false;
  }
}

function countDown() {
  for (const clock of document.querySelectorAll("[data-seconds]")) {
    clock.endsAt ??= Date.now() + clock.dataset.seconds * 1000;
    const left = Math.max(0, Math.round((clock.endsAt - Date.now()) / 1000));
    const twoDigits = (number) => String(Math.floor(number)).padStart(2, "0");
    clock.textContent = `${Math.floor(left / 3600)}:${twoDigits((left / 60) % 60)}:${twoDigits(left % 60)}`;
  }
}

async function keepCurrent(seconds) {
  await new Promise((resolve) => setTimeout(resolve, seconds * 1000));
  await refresh();
  countDown();
  keepCurrent(seconds);
}

document.addEventListener("visibilitychange", refresh);
setInterval(countDown, 1000);
countDown();
keepCurrent(Number(document.getElementById("offline").dataset.every));
