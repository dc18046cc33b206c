// Pages: local times, the keyboard, selection and live updates.

const one = (selector) => document.querySelector(selector);
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const sleep = (ms) => new Promise((wake) => setTimeout(wake, ms));

function localTimes() {
  for (const time of all("time")) {
    const at = new Date(time.dateTime);
    time.title = at.toLocaleString([], { dateStyle: "full", timeStyle: "long" });
    if (time.classList.contains("age")) continue;
    const year = at.getFullYear() === new Date().getFullYear() ? undefined : "numeric";
    time.textContent = at.toLocaleString([], { year, month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" });
  }
}

// Selection

const boxes = () => all("#queue [name=id]");

function showSelection() {
  const button = one("#together");
  if (!button) return;
  const n = boxes().filter((box) => box.checked).length;
  button.disabled = n === 0;
  button.classList.toggle("primary", n > 0);
  button.textContent = n ? `Decide ${n} together` : "Decide together";
  Object.assign(one("#all"), { checked: n === boxes().length, indeterminate: n > 0 && n < boxes().length });
}

addEventListener("change", ({ target }) => {
  if (target.id === "all") for (const box of boxes()) box.checked = target.checked;
  showSelection();
});

// Keyboard

function moveBy(step) {
  const rows = all(".what");
  const at = rows.findIndex((row) => row.closest("li").contains(document.activeElement));
  rows[Math.max(0, Math.min(rows.length - 1, at + step))]?.focus();
}

addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (target.matches("textarea, select, input:not([type=checkbox], [type=radio])")) {
    if (key === "Escape") target.blur();
    return;
  }
  const control = all("[data-key]").find((element) => element.dataset.key === key);
  if (key === "j" || key === "k") moveBy(key === "j" ? 1 : -1);
  else if (key === "x") target.closest("li")?.querySelector("[name=id]")?.click();
  // One stray key must never decide, so a decision's button only gets the focus.
  else if (control?.matches("[name=step], textarea, input:not([type=checkbox])")) control.focus();
  else if (control) control.click();
  else return;
  event.preventDefault();
});

// Live updates

async function fetchPage(url) {
  const reply = await fetch(url);
  if (reply.status === 401) location.reload();
  if (!reply.ok) throw new Error(reply.statusText);
  return new DOMParser().parseFromString(await reply.text(), "text/html");
}

// refresh draws the page's live parts again. The selection and focus stay with their messages.
async function refresh() {
  const fresh = await fetchPage(`.${location.pathname}${location.search}`);
  const selected = new Set(boxes().filter((box) => box.checked).map((box) => box.value));
  const focused = document.activeElement.closest("[id]")?.getAttribute("id");
  for (const part of all("[data-live]")) {
    // A form's fields hide its properties, and the queue has fields named id.
    if (!part.matches("#filters:focus-within")) part.replaceWith(fresh.getElementById(part.getAttribute("id")));
  }
  document.title = fresh.title;
  for (const box of boxes()) box.checked = selected.has(box.value);
  if (document.activeElement === document.body && focused) {
    const element = document.getElementById(focused);
    (element?.matches("li") ? element.querySelector(".what") : element)?.focus({ preventScroll: true });
  }
  localTimes();
  showSelection();
}

async function followQueue() {
  for (;;) {
    try {
      // A browser has six connections for a site, so tabs in the background do not hold one.
      if (document.hidden) await Promise.race([sleep(30_000), new Promise((wake) => addEventListener("visibilitychange", wake, { once: true }))]);
      else await fetch(`changes?version=${one("#queue").dataset.version}`);
      await refresh();
      one("#offline").hidden = true;
    } catch {
      one("#offline").hidden = false;
    }
    await sleep(1000);
  }
}

// goOn keeps a search going while the server, which reads only so much at once, has not filled the page.
async function goOn() {
  const list = one("#results ul");
  for (let link; (link = one("[data-go-on]")) && list.children.length < 50; ) {
    const older = await fetchPage(link.href);
    list.append(...all("#results > ul > li", older));
    const end = older.querySelector(list.children.length ? "#results > .foot" : "#results > div");
    one("#results > .foot").replaceWith(end ?? "");
    localTimes();
  }
}

localTimes();
showSelection();
if (one("#queue")) {
  sessionStorage.setItem("queue", location.search.slice(1));
  followQueue();
}
const queue = sessionStorage.getItem("queue") ?? "";
for (const link of all("[data-back]")) link.search = queue;
for (const input of all("[name=back]")) input.value = queue;
if (one("#results")) goOn();
while (one("[data-unfinished]")) await refresh();
