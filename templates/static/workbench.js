// Keyboard and mouse handlers of the sentence page.

import { ACTIONS, answerItem, initializePage, selectItem, selectWord, sendStep, setHead } from "./actions.js";
import { startDebounce } from "./debounce.js";
import { getTreeNames } from "./dispute.js";
import { initializeFields } from "./fields.js";
import { createWordReference, getElement, queryAll, state } from "./page.js";
import { render, renderOverview, renderSaveButton } from "./render.js";
import { activateWord, getActiveItem, getItemId, listItems, scrollToActiveItem } from "./review.js";

let dialogWordReference; // to the word that was selected when the last dialog opened

function moveSelection(offset) {
  const word = (state.candidateHead ?? state.selectedWord) + offset;
  if (state.view.words[word - 1]) selectWord(word);
}

function selectNextUncertainWord() {
  const uncertainWords = state.view.review.map((item) => item.word);
  if (uncertainWords.length) selectWord(uncertainWords.find((word) => word > state.selectedWord) ?? uncertainWords[0]);
}

function moveInList(offset) {
  const items = listItems(), item = items[items.indexOf(getActiveItem()) + offset];
  if (item) selectItem(item);
}

function applyTree(name) {
  if (name) sendStep({ do: "take", name });
}

const ARROW_KEYS = {
  ArrowLeft: () => moveSelection(state.view.right_to_left ? 1 : -1),
  ArrowRight: () => moveSelection(state.view.right_to_left ? -1 : 1),
};
const TABLE_KEYS = { ArrowUp: () => moveSelection(-1), ArrowDown: () => moveSelection(1) };
const KEYS = {
  ...ARROW_KEYS,
  ArrowUp: () => moveInList(-1),
  ArrowDown: () => moveInList(1),
  d: selectNextUncertainWord,
  h: () => ACTIONS.chooseHead(),
  8: () => applyTree(getTreeNames()[0]),
  9: () => applyTree(getTreeNames()[1]),
  "+": ACTIONS.mergeTokens,
  "/": ACTIONS.splitSentence,
  j: ACTIONS.joinSentences,
  a: ACTIONS.parseAgain,
};
const HEAD_SELECTION_KEYS = { ...ARROW_KEYS, Enter: () => setHead(state.candidateHead), Escape: () => setHead(state.selectedWord), 0: () => setHead(0) };

// Returns the shortcut name of a key. The physical key is used for digits that need Shift, and where a layout has
// no Latin letter on a letter key: Hebrew has / on Q and ' on W. Hebrew and Russian have a period on the slash key.
function normalizeKey({ code, key, shiftKey }) {
  if (code === "Slash" && [".", ","].includes(key)) return shiftKey ? "?" : "/";
  const physicalKey = /^(?:Key|Digit)(.)$/.exec(code)?.[1].toLowerCase();
  const isLetterKey = code.startsWith("Key") && !/^[a-z]$/i.test(key) && (!shiftKey || /^\p{L}$/u.test(key));
  return isLetterKey || (code.startsWith("Digit") && !shiftKey) ? physicalKey : key.length === 1 ? key.toLowerCase() : key;
}

function findAction(key) {
  if (state.isFullReview && key in TABLE_KEYS) return TABLE_KEYS[key];
  if (state.candidateHead !== null) return HEAD_SELECTION_KEYS[key];
  const element = queryAll("[data-key]").find((control) => control.dataset.key === key && control.checkVisibility());
  if (element?.matches("input, textarea")) return () => element.focus();
  // Undo may be disabled only because the last step is still being sent.
  return KEYS[key] ?? (key === "u" ? ACTIONS.undo : element && (() => element.click()));
}

// Returns whether the focused Head list takes the key. A closed list would change the head on a letter, a digit or
// an arrow, so those keys go to the page or open the list.
function handleHeadListKey(event) {
  if (["Tab", "Shift", " "].includes(event.key)) return true;
  event.preventDefault();
  if (["ArrowUp", "ArrowDown"].includes(event.key)) event.target.showPicker?.();
  else event.target.blur();
  return ["ArrowUp", "ArrowDown", "Enter", "Escape"].includes(event.key);
}

function handleKeyDown(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return;
  if (state.isLeaving || (event.target.id === "head" && handleHeadListKey(event))) return;
  if (event.target.matches("input, textarea") && !event.target.closest("dialog")) return;
  const key = normalizeKey(event);
  if (key === "Enter" && state.candidateHead === null && event.target.matches("a, button") && !event.target.closest("dialog")) return;
  const action = findAction(key);
  if (!action) return;
  event.preventDefault();
  // A key that is held down must not decide one sentence after another.
  if (!event.repeat || key.startsWith("Arrow")) action();
}

function openDialog(id, reason) {
  const input = getElement(id).querySelector("input");
  dialogWordReference = createWordReference();
  if (id === "retokenising") {
    const { first, last } = state.view.tokens.find((token) => token.last >= state.selectedWord);
    input.value = input.defaultValue = state.view.words.slice(first - 1, last).map((word) => word.form).join("|");
  } else if (reason) input.value ||= reason;
  getElement(id).showModal();
}

function handleClick(event) {
  const element = event.target.closest("[data-do], [data-open], [data-take], [data-option], [data-item], #refusal [data-word], #text span, #whole tr[data-word], #rivals [data-word]");
  if (!element) return;
  if (event.detail) element.blur(); // after a click with the mouse, Enter still saves
  const { do: action, open, take: name, option, word, reason } = element.dataset;
  const candidateTree = state.view.rivals[element.closest("[data-rival]")?.dataset.rival];
  const itemId = element.closest("[data-item]")?.dataset.item, item = listItems().find((other) => getItemId(other) === itemId);
  if (action) ACTIONS[action]();
  else if (open) openDialog(open, reason);
  else if (name) applyTree(name);
  else if (option) answerItem(item ?? getActiveItem(), Number(option), event.detail > 0);
  else if (item) selectItem(item);
  else if (state.candidateHead !== null) setHead(Number(word));
  else if (!candidateTree || element.matches(".word")) selectWord(Number(word));
  else sendStep({ do: "attach", ...createWordReference(Number(word)), head: candidateTree.heads[word - 1], deprel: candidateTree.deprels[word - 1] });
}

function addTreeMouseListeners() {
  const findWordAt = (event, selector) => Number(event.target.closest(selector)?.dataset.word) || null;
  let draggedWord = null;
  getElement("my-tree").addEventListener("mousedown", (event) => {
    const word = findWordAt(event, ".word"), labelWord = findWordAt(event, ".label:not(.option)");
    event.preventDefault();
    document.activeElement.blur();
    if (word && state.candidateHead !== null) return setHead(word);
    if (!(word ?? labelWord)) return;
    Object.assign(state, { selectedWord: word ?? labelWord, candidateHead: null });
    activateWord(state.selectedWord);
    draggedWord = word && createWordReference(word);
    render(); // without scrolling, which would move the tree under the mouse
    scrollToActiveItem();
    if (labelWord) getElement("deprel").focus();
  });
  document.addEventListener("mouseup", (event) => {
    const head = getElement("my-tree").contains(event.target) && findWordAt(event, ".word");
    if (draggedWord && head && head !== draggedWord.word) setHead(head, draggedWord);
    draggedWord = null;
  });
  getElement("overview").addEventListener("click", (event) => {
    const frame = getElement("overview").getBoundingClientRect(), tree = getElement("my-tree").getBoundingClientRect();
    getElement("trees").scrollBy(tree.left + ((event.clientX - frame.left) / frame.width) * tree.width - (frame.left + frame.right) / 2, 0);
  });
}

for (const form of queryAll("form[method=dialog]")) {
  form.addEventListener("submit", (event) => {
    ACTIONS[event.submitter.value]?.(Object.fromEntries(new FormData(form)), dialogWordReference);
    startDebounce(); // a doubled Enter must not save
  });
}
// Enter on the unchanged token closes the dialog. Its default button would dissolve a multiword token.
getElement("retokenising").querySelector("input").addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.isComposing || event.target.value.trim() !== event.target.defaultValue) return;
  event.preventDefault();
  event.stopPropagation();
  getElement("keep-tokens").click();
});
getElement("head").addEventListener("change", ({ target }) => {
  target.blur();
  setHead(Number(target.value));
});
getElement("trees").addEventListener("scroll", renderOverview);
addEventListener("scroll", renderSaveButton, true);
addEventListener("resize", render);
addEventListener("pageshow", (event) => event.persisted && location.reload());
document.addEventListener("keydown", handleKeyDown);
document.addEventListener("click", handleClick);
addTreeMouseListeners();
initializeFields(sendStep);
initializePage();
