// Names reach the document only as text, never as markup.
const $ = (id) => document.getElementById(id);
const page = JSON.parse($("data").textContent);
const work = new Work(page);
const percent = (share) => `${Math.round(100 * share)}%`;
const fileName = (path) => path.split(/[\\/]/).at(-1);
const sureness = (item) => item.ranked[0]?.[1] ?? 0;
const canAccept = (item) => item.ranked.length > 0 && !item.unknown;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const picture = (entry) => element("img", { alt: fileName(entry.path), loading: "lazy", ...(entry.picture && { src: entry.picture }) });
const order = new Intl.Collator(undefined, { numeric: true });
const items = page.items.toSorted((a, b) => b.unknown - a.unknown || order.compare(a.group, b.group) || sureness(a) - sureness(b));
const groups = [...Map.groupBy(items, (item) => item.group)].map(([name, members]) => ({ name, members }));
const selected = new Set();
let shown = [];
let current;

for (const [number, group] of groups.entries()) {
  for (const item of group.members) {
    item.box = element("input", { type: "checkbox", tabIndex: -1, ariaLabel: `Select ${fileName(item.path)}` });
    item.caption = element("figcaption");
    item.tile = element("figure", { className: "tile", title: item.path }, picture(item), item.box, item.caption);
    item.tile.onclick = (event) => pick(item, event);
  }
  const title = `${group.name} (${group.members.length})`;
  const grid = element("div", { className: "grid" }, ...group.members.map((item) => item.tile));
  $("sections").append((group.section = element("section", {}, element("h2", {}, title), grid)));
  $("group").append(new Option(title, number));
}
$("group").prepend(new Option(`All ${items.length} images`, "", true, true));
$("confidence").hidden = $("accept").hidden = !page.classes.length;

function filter() {
  const [group, state, ceiling] = [groups[$("group").value], $("state").value, $("ceiling").value / 100];
  const fits = (item) => state === "all" || work.labels.has(item.path) === (state === "done");
  for (const item of items) item.tile.hidden = (group && item.group !== group.name) || sureness(item) > ceiling || !fits(item);
  for (const { section, members } of groups) section.hidden = members.every((item) => item.tile.hidden);
  shown = items.filter((item) => !item.tile.hidden);
  for (const item of selected) if (item.tile.hidden) selected.delete(item);
  if (!current || current.tile.hidden) current = shown[0];
  $("percent").value = percent(ceiling);
  draw();
}

function draw() {
  for (const item of items) {
    const label = work.labels.get(item.path);
    const isAccepted = canAccept(item) && label === item.group;
    const state = label === undefined ? "" : isAccepted ? "accepted" : "changed";
    const look = `tile ${state} ${selected.has(item) ? "selected" : ""} ${item === current ? "current" : ""}`;
    const text = state ? `${isAccepted ? "✓" : "→"} ${label}` : `${canAccept(item) ? percent(sureness(item)) : ""} ${fileName(item.path)}`;
    if (item.tile.className !== look) item.tile.className = look;
    if (item.caption.textContent !== text) item.caption.textContent = text;
    item.box.checked = selected.has(item);
  }
  const unsaved = work.isSaved ? "" : work.isKept === false ? ". This browser cannot keep them: save before you leave" : ", not yet saved";
  $("status").textContent = `${shown.length} shown, ${selected.size} selected, ${work.labels.size} labelled${unsaved}`;
  $("all").textContent = selected.size ? "Select none" : "Select all";
  $("undo").disabled = !work.history.length;
  $("save").disabled = !work.labels.size;
  $("classes").replaceChildren(...work.classes.map((name) => new Option(name)));
  $("detail").hidden = !current;
  if (current) explain(current);
}

function explain(item) {
  const [likeliest, runnerUp] = item.ranked.map(([name, share]) => `${name}, ${percent(share)}`);
  const label = work.labels.get(item.path);
  $("large").src = item.picture;
  $("path").textContent = item.path;
  $("answer").textContent = (canAccept(item) ? likeliest : item.group) + (label === undefined ? "" : ` → ${label}`);
  $("why").textContent = [
    item.unknown && runnerUp && `Likeliest class: ${likeliest}.`,
    runnerUp && `Runner-up: ${runnerUp}.`,
    item.unusualness && `Unusualness ${item.unusualness}, where 1 is the limit.`,
  ].filter(Boolean).join(" ");
  const choice = (name, at) => element("button", { title: name, onclick: () => give(() => name) }, `${at + 1} · ${name}`);
  $("choices").replaceChildren(...work.classes.slice(0, 9).map(choice));
  $("nearest").replaceChildren(...item.nearest.map(([at, likeness]) => {
    const example = page.examples[at];
    return element("figure", { title: example.path }, picture(example), element("figcaption", {}, example.label), element("figcaption", {}, `example, ${likeness} alike`));
  }));
  $("mapping").hidden = !item.map;
  $("map").hidden = !item.map || !$("showMap").checked;
  $("mapTitle").textContent = runnerUp ? `Light up what favours ${item.ranked[0][0]} over ${item.ranked[1][0]}` : "Light up what is unusual";
  if (item.map) drawMap(atob(item.map));
}

// What counted least is dimmed, so that what decided stays in its own colours.
function drawMap(values) {
  const side = ($("map").width = $("map").height = Math.sqrt(values.length));
  const pixels = new ImageData(side, side);
  for (let at = 0; at < values.length; at++) pixels.data.set([10, 14, 40, 0.65 * Math.max(0, 255 - 1.5 * values.charCodeAt(at))], 4 * at);
  $("map").getContext("2d").putImageData(pixels, 0, 0);
}

function moveTo(item, extend) {
  if (!item) return;
  const ends = [shown.indexOf(current), shown.indexOf(item)];
  if (extend) shown.slice(Math.min(...ends), Math.max(...ends) + 1).forEach((between) => selected.add(between));
  current = item;
  draw();
  item.tile.scrollIntoView({ block: "nearest" });
}

function pick(item, event) {
  if (event.target === item.box || event.ctrlKey || event.metaKey) toggle(item);
  else if (!event.shiftKey) {
    selected.clear();
    $("detail").classList.add("open");
  }
  moveTo(item, event.shiftKey);
}

const toggle = (item) => selected.delete(item) || selected.add(item);

function selectAll(isWanted = !selected.size) {
  selected.clear();
  if (isWanted) shown.forEach((item) => selected.add(item));
  draw();
}

// To the selection, or else to the current image. `labelOf` may give undefined, to leave an image as it is.
function give(labelOf) {
  const targets = selected.size ? [...selected] : current ? [current] : [];
  const changes = targets.map((item) => [item.path, labelOf(item)]).filter(([, label]) => label !== undefined);
  const next = changes.length && shown[shown.findLastIndex((item) => targets.includes(item)) + 1];
  work.change(changes);
  selected.clear();
  filter();
  if (next && !next.tile.hidden) moveTo(next);
}

function vertically(direction) {
  const from = current.tile.getBoundingClientRect();
  const ahead = direction > 0 ? shown.slice(shown.indexOf(current)) : shown.slice(0, shown.indexOf(current)).reverse();
  const top = (item) => item.tile.getBoundingClientRect().top;
  const first = ahead.find((item) => Math.abs(top(item) - from.top) > 9);
  if (!first) return undefined;
  const gap = (item) => Math.abs(item.tile.getBoundingClientRect().left - from.left);
  return ahead.slice(0, 80).filter((item) => Math.abs(top(item) - top(first)) < 9).sort((a, b) => gap(a) - gap(b))[0];
}

const accept = () => give((item) => (canAccept(item) ? item.group : undefined));
const undo = () => (work.undo(), filter());
const save = () => (work.labels.size && work.save(), draw());
const close = () => $("detail").classList.remove("open");
const KEYS = {
  arrowleft: (event) => moveTo(shown[shown.indexOf(current) - 1], event.shiftKey),
  arrowright: (event) => moveTo(shown[shown.indexOf(current) + 1], event.shiftKey),
  arrowup: (event) => current && moveTo(vertically(-1), event.shiftKey),
  arrowdown: (event) => current && moveTo(vertically(1), event.shiftKey),
  " ": () => current && (toggle(current), draw()),
  enter: () => $("detail").classList.toggle("open"),
  escape: () => (close(), selectAll(false)),
  a: accept,
  l: () => $("name").focus(),
  m: () => $("showMap").click(),
  s: save,
  x: () => give(() => null),
  z: undo,
};
const CONTROL_KEYS = { a: () => selectAll(true), s: save, z: undo };

document.onkeydown = (event) => {
  const key = event.key.toLowerCase();
  if (event.target === $("name")) return key === "escape" ? $("name").blur() : undefined;
  const isControls = event.target.matches("select, [type=range]") ? /^arrow|^enter$|^ $/ : event.target.matches("button, #showMap") ? /^enter$|^ $/ : /^$/;
  if (event.altKey || isControls.test(key)) return;
  const name = /^[1-9]$/.test(key) ? work.classes[key - 1] : undefined;
  const action = event.ctrlKey || event.metaKey ? CONTROL_KEYS[key] : name === undefined ? KEYS[key] : () => give(() => name);
  if (action) {
    event.preventDefault();
    action(event);
  }
};
$("labelling").onsubmit = (event) => {
  event.preventDefault();
  const typed = $("name").value.trim();
  if (!typed) return $("name").focus();
  give(() => work.classes.find((name) => name.normalize() === typed.normalize()) ?? typed);
  $("name").value = "";
  $("name").blur();
};
$("large").onload = ({ target }) => target.parentNode.style.setProperty("--aspect", target.naturalWidth / target.naturalHeight);
for (const id of ["group", "state", "ceiling", "showMap"]) $(id).oninput = filter;
for (const [id, action] of Object.entries({ accept, undo, save, close, all: () => selectAll() })) $(id).onclick = action;
window.onbeforeunload = (event) => (!work.isSaved && work.isKept === false ? event.preventDefault() : undefined);
filter();
