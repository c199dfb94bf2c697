"use strict";
// File and class names are only assigned to textContent or value, so they are never parsed as HTML.
const { storageKey, downloadName, classes, noClass, rows } = JSON.parse(document.getElementById("content").textContent);
// No letter is a shortcut, so that typing a class's name can never trigger an action.
const KEYS = { Enter: "accept", "=": "keep", "-": "none", Backspace: "skip", " ": "enlarge", ArrowLeft: "previous", ArrowRight: "next" };
const dialog = document.querySelector("dialog");
let annotations = {}; // a label for each row's index

function withStorage(callback) {
  try {
    callback(localStorage);
  } catch {
    document.getElementById("warning").hidden = false;
  }
}

function loadAnnotations() {
  withStorage((storage) => (annotations = JSON.parse(storage.getItem(storageKey)) ?? {}));
  renderAnnotations();
}

function listClassNames() {
  return [...new Set([...classes, ...Object.values(annotations)])].filter((name) => name !== noClass);
}

function setAnnotation(index, label) {
  if (label) annotations[index] = label;
  else delete annotations[index];
  withStorage((storage) => storage.setItem(storageKey, JSON.stringify(annotations)));
  renderAnnotations();
}

function renderAnnotations() {
  cards.forEach((card, index) => {
    const label = annotations[index], isNew = label && label !== noClass && !classes.includes(label);
    card.classList.toggle("annotated", Boolean(label));
    const line = card.querySelector(".annotation");
    line.title = line.textContent = label ? `✓ ${isNew ? "New class: " : ""}${label}` : "";
  });
  const count = Object.keys(annotations).length;
  document.getElementById("count").textContent = `${count} of ${rows.length} annotated`;
  document.getElementById("save").disabled = !count;
  document.getElementById("classes").replaceChildren(...listClassNames().map((name) => new Option("", name)));
}

function runAction(action, index) {
  const row = rows[index], labels = { accept: row.guess, keep: row.current_label, none: noClass, skip: "" };
  if (action === "enlarge") {
    dialog.firstChild.src = row.image ?? "";
    return dialog.showModal();
  }
  if (action === "keep" && !row.current_label) return;
  if (action in labels) setAnnotation(index, labels[action]);
  (cards[index + (action === "previous" ? -1 : 1)] ?? cards[index]).focus();
}

// A prefix of exactly one class name selects that class, unless isLiteral.
function submitInput(input, indices, isLiteral = false) {
  const typed = input.value.trim(), lower = typed.toLowerCase(), names = [...listClassNames(), noClass];
  const completions = isLiteral ? [] : names.filter((name) => name.toLowerCase().startsWith(lower));
  const label = names.find((name) => name.toLowerCase() === lower) ?? (completions.length === 1 ? completions[0] : typed);
  input.value = "";
  if (typed) indices.forEach((index) => setAnnotation(index, label));
}

function createGroupHeading(group) {
  const heading = document.getElementById("group").content.firstElementChild.cloneNode(true);
  const input = heading.querySelector("input"), members = [...rows.keys()].filter((i) => rows[i].group === group);
  heading.querySelector("h3").textContent = `Group ${group}`;
  input.onchange = () => submitInput(input, members);
  heading.querySelector("button").onclick = () => members.forEach((index) => setAnnotation(index, noClass));
  return heading;
}

function getGrid(row) {
  const section = document.querySelector(`section[data-reason="${row.reason}"]`);
  section.hidden = false;
  if (section.lastChild.dataset?.group !== String(row.group)) {
    if (row.group) section.append(createGroupHeading(row.group));
    const grid = section.appendChild(document.createElement("div"));
    grid.className = "cards";
    grid.dataset.group = row.group;
  }
  return section.lastChild;
}

function createCard(row, index) {
  const card = document.getElementById("card").content.firstElementChild.cloneNode(true);
  const find = (selector) => card.querySelector(selector), input = find("input");
  if (row.image) find("img").src = row.image;
  find("img").alt = find(".file").title = find(".file bdi").textContent = row.path;
  find(".prediction").textContent = row.guess;
  find(".confidence").textContent = row.reason === "unknown" ? "" : `(${Math.round(100 * row.confidence)}%)`;
  find(".current bdi").textContent = row.current_label;
  find(".current").hidden = find("[data-action=keep]").hidden = !row.current_label;
  card.onclick = (event) => {
    const action = event.target.closest("button")?.dataset.action;
    if (action) runAction(action, index);
  };
  input.onchange = () => submitInput(input, [index]);
  card.onkeydown = (event) => {
    const { key, target } = event;
    if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
    if (target === input) {
      if (key === "Escape") input.value = "";
      if (key === "Escape") card.focus();
      if (key === "Enter") submitInput(input, [index], event.shiftKey);
      if (key === "Enter") runAction("next", index);
    } else if (!(key in KEYS)) {
      if (key.length === 1) input.focus(); // which then receives the character
    } else if (target === card || !["Enter", " "].includes(key)) {
      event.preventDefault();
      runAction(KEYS[key], index);
    }
  };
  return getGrid(row).appendChild(card);
}

// Prevents a spreadsheet from evaluating the cell as a formula.
function escapeCell(text) {
  return `"${(/^ *[=+\-@\t\r\n]/.test(text) ? "'" : "") + text.replaceAll('"', '""')}"`;
}

function saveAnnotations() {
  const lines = Object.entries(annotations).map(([index, label]) => [rows[index].path, label, rows[index].reason].map(escapeCell).join());
  const table = new Blob([["\ufeffpath,label,reason", ...lines, ""].join("\r\n")], { type: "text/csv" });
  Object.assign(document.createElement("a"), { href: URL.createObjectURL(table), download: downloadName }).click();
}

const cards = rows.map(createCard);
document.getElementById("save").onclick = saveAnnotations;
dialog.onclick = () => dialog.close();
dialog.addEventListener("keydown", (event) => {
  if (event.key !== " ") return;
  event.preventDefault();
  dialog.close();
});
window.onstorage = loadAnnotations; // another tab has the same page open
loadAnnotations();
cards[Math.max(0, rows.findIndex((_, index) => !annotations[index]))]?.focus();
