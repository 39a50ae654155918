// The server renders everything. This fetches newer copies of a page and swaps their parts in.

const POLL_SECONDS = 2;
const POINTS = 60;

async function fetchPage(url, options) {
  const response = await fetch(url, options);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (response.redirected) throw new Error("You are no longer logged in.");
  if (!response.ok) throw new Error(page.querySelector(".errornote")?.textContent ?? `Error ${response.status}.`);
  return page;
}

function renewParts(region, page) {
  for (const part of region.querySelectorAll("[data-part]")) {
    const fresh = page.getElementById(part.id);
    if (part.dataset.part === "append") part.append(...fresh.children);
    else if (!part.isEqualNode(fresh)) part.replaceWith(fresh);
  }
}

function complain(place, error) {
  const note = Object.assign(document.createElement("span"), { className: "kv-bad" });
  note.textContent = `Stopped: ${error.message}`;
  place.append(note);
}

// A walk over the keys: one request after another, until it is done, has enough, or is paused.
function driveWalk(form) {
  const region = form.closest("[data-walk]");
  const next = () => form.querySelector("[data-next]").dataset.next;
  if (!region) return form.submit();

  const button = form.querySelector("button");
  const label = button.textContent;
  let running = false;
  let paused = false;

  async function run() {
    [running, paused, button.textContent] = [true, false, "Pause"];
    form.querySelector(".kv-bad")?.remove();
    try {
      do renewParts(region, await fetchPage(form.action, { method: "POST", body: new FormData(form) }));
      while (next() === "auto" && !paused);
    } catch (error) {
      complain(form, error);
    }
    running = false;
    button.textContent = next() === "auto" ? "Continue" : label;
    button.hidden = next() === "done";
  }

  form.addEventListener("submit", (event) => {
    event.preventDefault();
    if (running) paused = true;
    else run();
  });
  if (next() === "auto") run();
}

async function load(place) {
  try {
    place.append(...(await fetchPage(place.dataset.load)).body.children);
    driveWalk(place.querySelector("form.kv-walk"));
  } catch (error) {
    complain(place, error);
  }
}

// Returns a function that adds the tile's present figure to its chart. With data-per, the figure
// is a counter, and what is drawn is its growth per second or per step of another counter.
function chart(tile) {
  const create = (name) => document.createElementNS("http://www.w3.org/2000/svg", name);
  const [svg, area, line] = ["svg", "polygon", "polyline"].map(create);
  svg.setAttribute("viewBox", "0 0 100 100");
  svg.setAttribute("preserveAspectRatio", "none");
  svg.setAttribute("aria-hidden", "true");
  svg.append(area, line);
  tile.append(svg);

  let values = [];
  let last;
  return () => {
    const { value, per } = tile.querySelector("[data-value]").dataset;
    const now = { value: Number(value), base: per === "second" ? performance.now() / 1000 : Number(per) };
    if (per === undefined) values.push(now.value);
    else if (last) values.push(now.base > last.base ? Math.max(now.value - last.value, 0) / (now.base - last.base) : values.at(-1) ?? 0);
    last = now;
    values = values.slice(-POINTS);
    const drawn = values.length > 1 ? values : [values[0] ?? 0, values[0] ?? 0];
    const top = Math.max(...drawn) || 1;
    const points = drawn.map((y, x) => `${(100 * x) / (drawn.length - 1)},${97 - (85 * y) / top}`).join(" ");
    line.setAttribute("points", points);
    area.setAttribute("points", `0,100 ${points} 100,100`);
  };
}

async function keepLive(region) {
  const status = document.querySelector("[data-live-status]");
  const charts = [...region.querySelectorAll(".kv-tiles section")].map(chart);
  charts.forEach((draw) => draw());
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, POLL_SECONDS * 1000));
    if (document.hidden) continue;
    const [page] = await Promise.allSettled([fetchPage(location.href)]);
    status.querySelector(".kv-bad")?.remove();
    if (page.reason) {
      complain(status, page.reason);
    } else {
      renewParts(region, page.value);
      charts.forEach((draw) => draw());
    }
  }
}

document.addEventListener("submit", (event) => {
  const question = event.target.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});
document.querySelectorAll("form.kv-walk").forEach(driveWalk);
document.querySelectorAll("[data-load]").forEach(load);
document.querySelectorAll("[data-live]").forEach(keepLive);
