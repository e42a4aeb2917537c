// The fields of the selected word, with pick lists from the project's scheme.

import { createElement, createWordReference, getElement, getWordForm, page, state } from "./page.js";

const COLUMNS = ["deprel", "upos", "xpos", "lemma", "feats", "misc"];
const SINGLE_LABEL_COLUMNS = ["deprel", "upos", "xpos"];
const SUGGESTED_MISC_ITEMS = ["Gloss=", "Translit=", "CorrectForm=", "CorrectSpaceAfter=Yes", "Lang="];

function listLabels(column) {
  if (["lemma", "misc"].includes(column)) return column === "misc" ? SUGGESTED_MISC_ITEMS : [];
  const { words } = state.view, { feats } = page.labels;
  const labels = column === "feats" ? feats[words[state.selectedWord - 1].upos] ?? feats["*"] : page.labels[column] ?? words.map((word) => word[column]);
  return [...new Set(labels)].toSorted().filter((label) => label !== "_");
}

function getDisplayedValue(column) {
  if (column === "comments") return state.view.comments.join("\n");
  const value = state.view.words[state.selectedWord - 1][column];
  if (column === "misc") return value.split("|").filter((item) => !/^(_$|Spaces?After=)/.test(item)).join("|");
  return value === "_" ? "" : value;
}

// Returns the label that `typed` names. A whole label wins over a longer one that it begins, such as `acl` over `acl:relcl`.
function completeLabel(column, typed) {
  const sentenceLabels = state.view.words.flatMap((word) => word[column].split("|"));
  const lowercaseText = typed.toLowerCase();
  const knownLabels = [...listLabels(column), ...sentenceLabels];
  // One sentence's tags are too few to complete from, and `PronType=Int` is no abbreviation of `PronType=Int,Rel`.
  const completions = column === "xpos" && !page.labels.xpos ? [] : listLabels(column);
  return knownLabels.find((label) => label === typed)
    ?? knownLabels.find((label) => label.toLowerCase() === lowercaseText)
    ?? completions.find((label) => label.toLowerCase().startsWith(lowercaseText) && !label.slice(typed.length).startsWith(","))
    ?? typed;
}

// Fills the field's datalist. For a multi-item field, each suggestion is the typed items followed by one more.
function updateSuggestions(field) {
  const prefix = SINGLE_LABEL_COLUMNS.includes(field.id) ? "" : field.value.slice(0, field.value.lastIndexOf("|") + 1);
  field.list.replaceChildren(...listLabels(field.id).map((label) => createElement("option", { value: prefix + label })));
}

// Shows what the labels of the selected word mean, with links to their guidelines.
function renderGuidelines() {
  getElement("guidelines").replaceChildren(...SINGLE_LABEL_COLUMNS.flatMap((column) => {
    const name = state.view.words[state.selectedWord - 1][column], labels = page.labels.guidelines[column];
    const [description, href] = Object.hasOwn(labels, name) ? labels[name] : [];
    const nameNode = href ? createElement("a", { href, target: "_blank", rel: "noreferrer", tabIndex: -1 }, name) : name;
    return description || href ? [createElement("span", {}, nameNode, " ", createElement("bdi", {}, description))] : [];
  }));
}

export function renderFields() {
  renderGuidelines();
  const { view, selectedWord } = state;
  getElement("selected-word").textContent = getWordForm(selectedWord);
  getElement("fields").disabled = Boolean(view.locked);
  const heads = [0, ...view.words.map((_, index) => index + 1)].filter((word) => word !== selectedWord);
  getElement("head").replaceChildren(...heads.map((word) => new Option(word ? `${word} ${getWordForm(word).slice(0, 24)}` : "root", word)));
  getElement("head").value = view.words[selectedWord - 1].head;
  for (const field of [...COLUMNS, "comments"].map(getElement)) {
    if (field !== document.activeElement) [field.value, field.placeholder] = [getDisplayedValue(field.id), field.id === "comments" ? "text_en = …" : ""];
    else if (SINGLE_LABEL_COLUMNS.includes(field.id)) field.placeholder = getDisplayedValue(field.id);
  }
}

// Returns the value that `text` stands for. A final space turns off the completion of a single label.
function parseField(column, text, previous) {
  const typed = text.trim();
  if (SINGLE_LABEL_COLUMNS.includes(column)) return text.endsWith(" ") ? typed : completeLabel(column, typed);
  if (column !== "feats") return typed;
  const previousItems = previous.split("|");
  return typed.split(/[|\s]+/).filter(Boolean).map((item) => (previousItems.includes(item) ? item : completeLabel(column, item))).join("|");
}

function createStep(column, wordReference, value, previous) {
  const splitLines = (text) => text.split("\n").filter((line) => line.trim());
  if (column === "comments") return { do: "annotate", comments: splitLines(value), previous: splitLines(previous) };
  if (column === "deprel") return { do: "attach", ...wordReference, deprel: value };
  return { do: "tag", ...wordReference, column, value, previous };
}

export function initializeFields(sendStep) {
  for (const field of [...COLUMNS, "comments"].map(getElement)) {
    let wordReference, previous, initialText; // as they were on entering the field
    const commitField = () => {
      const isChanged = wordReference && field.value.trim() !== initialText.trim();
      field.value = isChanged ? parseField(field.id, field.value, previous) : getDisplayedValue(field.id);
      if (isChanged) sendStep(createStep(field.id, wordReference, field.value, previous));
      wordReference = null;
    };
    field.addEventListener("focus", () => {
      [wordReference, previous] = [createWordReference(), field.value];
      // Emptied, since browsers list only the labels that match the text.
      if (SINGLE_LABEL_COLUMNS.includes(field.id)) [field.placeholder, field.value] = [previous, ""];
      else if (field.id === "lemma") field.select();
      else field.setSelectionRange(field.value.length, field.value.length);
      initialText = field.value;
      if (field.list) updateSuggestions(field);
    });
    field.addEventListener("input", () => field.list && updateSuggestions(field));
    field.addEventListener("blur", commitField);
    addEventListener("pagehide", commitField);
    field.addEventListener("keydown", (event) => {
      const isSingleLine = field.id !== "comments";
      if (event.isComposing || !(event.key === "Escape" || (event.key === "Enter" && isSingleLine))) return;
      event.preventDefault();
      if (event.key === "Escape" && isSingleLine) field.value = initialText;
      field.blur();
    });
  }
}
