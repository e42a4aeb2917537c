// Renders the client-side state of the sentence page.

import { computeLayout, drawOverview, drawTree } from "./arcs.js";
import { listBoundaryTokens } from "./boundaries.js";
import { COLUMN_NAMES } from "./descriptions.js";
import { createTakeButton, renderDispute } from "./dispute.js";
import { renderFields } from "./fields.js";
import { createElement, createQuote, getElement, getWordForm, page, queryAll, state } from "./page.js";
import { renderConcordance } from "./precedents.js";
import { getActiveItem, listItems, listPhrase, listUnseenRows, renderItems } from "./review.js";

const LONG_SENTENCE_WORDS = 30;
const MAX_FULL_COMPARISON_WORDS = 12; // a longer sentence shows only the arcs in which a competing tree differs
const SCROLLBAR_PIXELS = 12;
const listEnabledClasses = (classes) => Object.keys(classes).filter((name) => classes[name]);

// Returns the active item if it is about an arc, with the words of its phrase.
function getArcQuestion() {
  const item = state.candidateHead === null ? getActiveItem() : null;
  return item?.column === "arc" ? { ...item, phrase: item.options[0].head ? listPhrase(item.word) : [item.word] } : null;
}

// Returns the validation errors of the last request, or else the labels that the scheme lacks.
const listErrors = () => state.requestError?.faults ?? state.view.unknown_labels;

export function render() {
  renderStatus();
  renderText();
  renderDiagnosis();
  renderDispute();
  renderQuestion();
  renderItems();
  renderTrees();
  renderFields();
  renderConcordance();
  renderSaveButton();
}

export function renderSaveButton() {
  const unseenCount = listUnseenRows().length, listLabel = unseenCount ? `Show ${unseenCount} more` : "Confirm and save";
  getElement("save").firstChild.textContent = state.isFullReview ? "Save as checked" : state.view.needs_whole_check ? "On to the check" : listItems().length ? listLabel : "Save";
}

export function scrollToWord(word) {
  const box = getElement("my-tree").querySelector(`.word[data-word="${word}"]`).getBoundingClientRect();
  const frame = getElement("trees").getBoundingClientRect(), margin = frame.width / 5;
  if (box.left < frame.left + margin || box.right > frame.right - margin) {
    getElement("trees").scrollBy((box.left + box.right - frame.left - frame.right) / 2, 0);
  }
  // In a short viewport, the words and the options under them matter more than the highest arcs.
  const lastElement = getElement("rivals").lastChild ?? getElement("my-tree").lastChild;
  const treeBottom = lastElement.getBoundingClientRect().bottom + 6;
  getElement("trees").scrollBy(0, treeBottom - frame.top - getElement("trees").clientHeight);
  if (state.isFullReview && state.candidateHead === null) getElement("whole").querySelector(".selected").scrollIntoView({ block: "nearest" });
}

export const renderOverview = () => drawOverview(getElement("overview"), getElement("my-tree"), getElement("trees"));

// Clicking the word selects it. For a reviewer, an unknown label has a link that adds it to the scheme.
function createErrorItem({ word, message }) {
  const wordButton = createElement("button", { className: "plain" }, createQuote(getWordForm(word)));
  wordButton.dataset.word = word;
  const label = state.view.unknown_labels.find((other) => other.word === word && other.message === message);
  const query = label && new URLSearchParams({ kind: label.kind, name: label.name, upos: label.upos, sentence: page.sentenceId });
  const remedy = page.schemeUrl ? createElement("a", { href: `${page.schemeUrl}?${query}` }, "Add it to the scheme") : "A reviewer can add it.";
  return createElement("li", {}, ...(word ? [wordButton, ": "] : []), message, ...(label ? [" ", remedy] : []));
}

function renderStatus() {
  const { view, requestError } = state;
  Object.assign(getElement("status"), { textContent: view.status, className: `badge ${view.state}` });
  Object.assign(getElement("locked"), { textContent: view.locked, hidden: !view.locked });
  getElement("stale").hidden = !view.is_stale;
  const [message, errorList, overrideButton] = getElement("refusal").children;
  getElement("refusal").hidden = !requestError && !listErrors().length;
  message.textContent = requestError?.error ?? "";
  errorList.replaceChildren(...listErrors().map(createErrorItem));
  errorList.hidden = !errorList.children.length;
  overrideButton.hidden = !requestError?.may_override;
  for (const element of queryAll("[data-edits]")) element.hidden = Boolean(view.locked);
  getElement("undo").disabled = !view.can_undo;
  getElement("discard").hidden = !view.version;
  getElement("compare").hidden = !Object.keys(view.rivals).length;
  getElement("compare").ariaPressed = state.isComparing;
  getElement("check").ariaPressed = state.isFullReview;
  getElement("confirm-phrase").hidden = !listItems().some((item) => item.column);
}

function renderText() {
  const question = getArcQuestion(), activeItem = getActiveItem(), { diagnosis } = state.view;
  const boundaryTokens = activeItem && !activeItem.column ? listBoundaryTokens(activeItem) : [];
  getElement("text").className = state.view.words.length > LONG_SENTENCE_WORDS ? "long" : "";
  getElement("text").replaceChildren(...state.view.tokens.flatMap((token) => {
    const containsWord = (word) => token.first <= word && word <= token.last;
    const classes = listEnabledClasses({
      selected: containsWord(state.candidateHead ?? state.selectedWord),
      phrase: question?.phrase.some(containsWord) || boundaryTokens.includes(token),
      wrong: diagnosis?.wrong.some(containsWord),
      "gap-before": diagnosis?.gaps.includes(0) && containsWord(1),
      "gap-after": diagnosis?.gaps.some(containsWord),
      candidate: question?.options.some((option) => containsWord(option.head)),
    });
    const span = createElement("span", { className: classes.join(" ") }, token.form);
    span.dataset.word = token.first;
    return token.space_after ? [span, " "] : [span];
  }));
}

function renderDiagnosis() {
  const { diagnosis, words } = state.view;
  getElement("diagnosis").hidden = !diagnosis;
  if (!diagnosis) return;
  const errors = [
    ...diagnosis.wrong.map((word) => [word, `“${getWordForm(word)}”`]),
    ...diagnosis.gaps.map((word) => [word + 0.5, word ? `a word missing after “${getWordForm(word)}”` : "a first word missing"]),
  ].sort((a, b) => a[0] - b[0]).map(([, text]) => text);
  const reliableFragments = diagnosis.fragments.filter((group) => group.length > 1 && group.length < words.length)
    .map((group) => `[${group.map((word, index) => (index && word > group[index - 1] + 1 ? "… " : "") + getWordForm(word)).join(" ")}]`);
  const summary = [
    `Fluency ${Math.round(diagnosis.fluency)}, ${diagnosis.fluency_class}.`,
    errors.length ? `Likely errors: ${errors.join(", ")}.` : "",
    reliableFragments.length ? `Reliable: ${reliableFragments.join(" ")}` : "",
  ].join(" ").trim();
  Object.assign(getElement("diagnosis"), { textContent: summary, title: summary });
}

function renderQuestion() {
  const { view, candidateHead, isFullReview } = state, itemCount = listItems().length;
  const setPrompt = (hint, ...heading) => {
    getElement("question").replaceChildren(...heading);
    getElement("hint").textContent = hint;
  };
  getElement("whole").hidden = !isFullReview;
  if (isFullReview) renderWordTable();
  if (candidateHead !== null) return setPrompt("Arrows and Enter, or a click. 0 makes it the root, and Esc cancels.", "Choose the head of ", createQuote(getWordForm(state.selectedWord)), ": ", createQuote(getWordForm(candidateHead)));
  if (isFullReview) return setPrompt("Read every arc and tag. Saving marks the tree as fully reviewed.", "Check the whole tree");
  if (view.locked) return setPrompt("W lists the words with their tags.", "This tree is read-only");
  const needsReading = view.task === "confirm" || !Object.keys(view.rivals).length;
  const nextStepHint = view.needs_whole_check ? "Enter starts the full review." : "Enter saves. W starts a full review of the tree and its tags.";
  const formatLayers = (arcsLabel) => new Intl.ListFormat("en").format([arcsLabel, ...view.columns_to_check.map((column) => COLUMN_NAMES[column])]);
  if (!itemCount && view.words.some((word) => word.deprel === "?")) return setPrompt("H sets the head, R the relation and P the UPOS.", "Annotate each word");
  if (!itemCount) return setPrompt(nextStepHint, needsReading ? `Read the ${formatLayers("arcs")}, and correct any that are wrong` : "No questions left");
  const readingHint = needsReading ? `Read the ${formatLayers("other arcs")} too. ` : "";
  setPrompt(`${readingHint}${view.needs_whole_check ? nextStepHint : "Enter confirms the first option of every row, and saves."}`, `${itemCount} to check. Correct what is wrong`);
}

function renderWordTable() {
  getElement("whole").querySelector("tbody").replaceChildren(...state.view.words.map((word, index) => {
    const cells = [word.form, word.lemma, word.upos, word.xpos, word.feats.replaceAll("|", " "), getWordForm(word.head), word.deprel];
    const row = createElement("tr", { className: index + 1 === state.selectedWord ? "selected" : "" }, ...cells.map((cell) => createElement("td", {}, createElement("bdi", {}, cell === "_" ? "" : cell))));
    row.dataset.word = index + 1;
    return row;
  }));
}

function renderTrees() {
  const { view } = state, question = getArcQuestion();
  const getColumn = (name) => view.words.map((word) => word[name]);
  const tree = {
    heads: getColumn("head").map((head) => head ?? 0),
    deprels: getColumn("deprel").map((deprel, index) => (view.answered.includes(index + 1) ? `✓ ${deprel}` : deprel)),
    upos: getColumn("upos"),
    tokens: view.tokens,
    question,
    minSpaceBelow: Object.keys(view.rivals).length && !state.isFullReview && !state.isComparing ? 50 : 0,
  };
  const candidateTrees = state.isComparing ? Object.entries(view.rivals) : [];
  const layout = computeLayout(getColumn("form"), tree.upos, [tree, ...Object.values(view.rivals)], view.right_to_left, getElement("trees").offsetWidth - SCROLLBAR_PIXELS);
  drawTree(getElement("my-tree"), layout, tree, (word) => listEnabledClasses({
    selected: word === state.selectedWord,
    aimed: word === state.candidateHead,
    phrase: question?.phrase.includes(word),
    doubtful: view.doubtful.includes(word),
    cut: view.diagnosis?.cut.includes(word),
    answered: view.answered.includes(word),
    "uncertain-tag": view.review.some((item) => item.word === word && item.column !== "arc"),
    changed: state.changedCells.includes(`${word} arc`),
    faulty: listErrors().some((validationError) => validationError.word === word),
  }));
  getElement("rivals").hidden = !candidateTrees.length;
  getElement("rivals").replaceChildren(...candidateTrees.map(([name, candidateTree]) => {
    const svg = document.createElementNS("http://www.w3.org/2000/svg", "svg");
    Object.assign(svg, { role: "img", ariaLabel: `The tree of ${name}` }).dataset.rival = name;
    const hasDifferentArc = (index) => candidateTree.heads[index] !== tree.heads[index] || candidateTree.deprels[index] !== view.words[index].deprel;
    const isDrawn = view.words.length > MAX_FULL_COMPARISON_WORDS ? hasDifferentArc : undefined;
    drawTree(svg, layout, { ...candidateTree, isDrawn }, (word) => listEnabledClasses({ option: hasDifferentArc(word - 1) }));
    return createElement("section", {}, createElement("header", {}, createTakeButton(name)), svg);
  }));
  renderOverview();
}
