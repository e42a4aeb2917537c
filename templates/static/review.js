// The list of everything that is uncertain in the sentence: boundaries first, then the cells of each word.

import { describeBoundaryQuestion } from "./boundaries.js";
import { COLUMN_NAMES } from "./descriptions.js";
import { createElement, getElement, getWordForm, state } from "./page.js";

export const getItemId = (item) => (item.column ? `${item.word} ${item.column}` : `${item.kind} ${item.offset}`);

// Returns the items that the page shows. One without a `column` is a boundary question.
export const listItems = ({ view, isFullReview } = state) => (view.locked || isFullReview ? [] : [...view.boundary_questions, ...view.review]);

// Returns the item that the digit keys answer.
export function getActiveItem() {
  const items = listItems();
  return items.find((item) => getItemId(item) === state.activeItemId) ?? items[0] ?? null;
}

// Makes an item of `word` the active one, unless one is already or the word has none.
export function activateWord(word) {
  const item = getActiveItem()?.word === word ? getActiveItem() : listItems().find((other) => other.word === word);
  if (item) state.activeItemId = getItemId(item);
}

// Returns the id of the item to activate after the view changes to `view`: the same one, or the next that remains.
// With `followsQuestion`, an item that an undo has brought back takes precedence over the same one.
export function findFollowingItemId(view, followsQuestion) {
  const ids = listItems().map(getItemId), remainingIds = listItems({ ...state, view }).map(getItemId);
  const activeItem = getActiveItem(), index = activeItem ? ids.indexOf(getItemId(activeItem)) : 0;
  const restoredId = followsQuestion && remainingIds.includes(ids[index]) ? remainingIds.find((id) => !ids.includes(id)) : undefined;
  return restoredId ?? ids.slice(index).find((id) => remainingIds.includes(id)) ?? remainingIds[0] ?? null;
}

// Returns the words of the phrase that `word` heads.
export function listPhrase(word) {
  const { words } = state.view, isInPhrase = (other) => other === word || (other > 0 && isInPhrase(words[other - 1].head));
  return words.map((_, index) => index + 1).filter(isInPhrase);
}

// Returns a cell's current value in a form that can be compared.
export const getCellValue = (view, { word, column }) => (column === "arc" ? `${view.words[word - 1]?.head} ${view.words[word - 1]?.deprel}` : view.words[word - 1]?.[column]);

const createText = (name, text, className = "") => createElement(name, { className }, createElement("bdi", {}, text));

function describeArcOptions({ options }, isActive) {
  // A head whose form is ambiguous is shown with its word ID. An alternative that keeps the head omits it.
  const isAmbiguous = (head) => state.view.words.filter((word) => word.form === getWordForm(head)).length > 1;
  return options.map(({ head, deprel, meaning }, index) => [
    createText("code", deprel),
    ...(head && (!index || head !== options[0].head) ? [" of ", createText("strong", getWordForm(head)), ...(isAmbiguous(head) ? [createElement("sub", {}, head)] : [])] : []),
    ...(isActive && !index && meaning ? [" ", createText("span", meaning, "muted")] : []),
  ]);
}

// The alternatives to a feature bundle show only how they differ from it.
function describeFeatureOptions({ options }) {
  const [current, ...others] = options.map(({ value }) => value.split("|").filter((item) => item !== "_"));
  const getName = (item) => item.split("=")[0];
  const describeDifference = (items) => [
    ...items.filter((item) => !current.includes(item)).map((item) => createText("code", item)),
    ...current.filter((item) => !items.map(getName).includes(getName(item))).map((item) => createElement("s", {}, createText("code", getName(item)))),
  ].flatMap((node) => [node, " "]);
  return [[createText("code", current.join(" ") || "none")], ...others.map((items) => (items.length ? describeDifference(items) : [createText("code", "none")]))];
}

// Returns the nodes of the heading of `item`, and those of each of its options.
function describeItem(item, isActive) {
  if (!item.column) return describeBoundaryQuestion(item);
  const heading = [createText("strong", getWordForm(item.word)), " ", createElement("span", { className: "muted" }, COLUMN_NAMES[item.column] ?? "")];
  if (item.column === "arc") return [heading, ...describeArcOptions(item, isActive)];
  if (item.column === "feats") return [heading, ...describeFeatureOptions(item)];
  return [heading, ...item.options.map(({ value }) => [createText(item.column === "upos" ? "code" : "span", value)])];
}

function createRow(item) {
  const isActive = item === getActiveItem(), [heading, ...options] = describeItem(item, isActive);
  const createButton = (number, nodes) => {
    const button = createElement("button", { className: number === 1 ? "current" : "", tabIndex: isActive ? 0 : -1 }, ...(isActive ? [createElement("kbd", {}, number), " "] : []), ...nodes);
    button.title = item.options?.[number - 1]?.meaning ?? "";
    Object.assign(button.dataset, { option: number }, isActive && { key: number });
    return button;
  };
  const buttons = [...options.map((nodes, index) => createButton(index + 1, nodes)), ...(item.column ? [createButton(0, ["other"])] : [])];
  const classes = [isActive && "active", !item.column && "boundary", state.changedCells.includes(getItemId(item)) && "changed"];
  const row = createElement("li", { className: classes.filter(Boolean).join(" ") }, createElement("div", {}, ...heading), createElement("div", {}, ...buttons));
  Object.assign(row.dataset, { item: getItemId(item), word: item.word });
  return row;
}

export function renderItems() {
  const list = getElement("options"), { scrollTop } = list;
  list.replaceChildren(...(state.candidateHead === null ? listItems() : []).map(createRow));
  list.scrollTop = scrollTop;
}

const seenItemIds = new Set();

// Returns the rows that have never been scrolled into view.
export function listUnseenRows() {
  const frame = getElement("options").getBoundingClientRect(), bottom = Math.min(frame.bottom, document.querySelector(".controls").getBoundingClientRect().top);
  const rows = [...getElement("options").children];
  for (const row of rows) {
    const box = row.querySelector(".current").getBoundingClientRect(), middle = box.top + Math.min(box.height, 20) / 2;
    if (Math.max(frame.top, 0) <= middle && middle <= bottom) seenItemIds.add(row.dataset.item);
  }
  return rows.filter((row) => !seenItemIds.has(row.dataset.item));
}

export const scrollToActiveItem = () => getElement("options").querySelector(".active")?.scrollIntoView({ block: "nearest" });
