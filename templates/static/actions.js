// The user actions of the sentence page. The server applies each edit and responds with the new draft.

import { followsFormSubmission, isDebounced, startDebounce } from "./debounce.js";
import { describeStep } from "./descriptions.js";
import { discardDraft } from "./discard.js";
import { addNotice, confirmRequest, initializeNotices, trackRequest } from "./notices.js";
import { enqueueRequest, sendStoredRequests } from "./outbox.js";
import { createId, createWordReference, getElement, page, restoreStatus, showStatus, state, storeStatus } from "./page.js";
import { render, renderSaveButton, scrollToWord } from "./render.js";
import { activateWord, findFollowingItemId, getActiveItem, getCellValue, getItemId, listItems, listUnseenRows, scrollToActiveItem } from "./review.js";
import { enqueueTask, requestWithRetry, sleep } from "./server.js";

const POLL_MILLISECONDS = 200;
const getVersions = () => ({ revision: state.view.revision, version: state.view.version });
let overwrittenRevision = null; // the revision that the user chose to overwrite
let pendingStepCount = 0;
let pendingAnswer = null; // the option number, while the answer is the last step and is not yet applied
let interruptionCount = 0; // failed requests, and changes to the draft that this tab's steps did not make

// Selects `word`, or makes it the candidate head while a head is being chosen.
export function selectWord(word) {
  state[state.candidateHead === null ? "selectedWord" : "candidateHead"] = word;
  if (state.candidateHead === null) activateWord(word);
  render();
  scrollToWord(word);
  scrollToActiveItem();
}

export function selectItem(item) {
  state.activeItemId = getItemId(item);
  selectWord(item.word);
}

function updateView(view, followsQuestion) {
  const hasSameWords = view.tokenization === state.view.tokenization && state.view.words.length === view.words.length;
  const cells = view.words.flatMap((_, index) => ["arc", "upos", "feats", "lemma"].map((column) => ({ word: index + 1, column })));
  state.changedCells = cells.filter((cell) => hasSameWords && getCellValue(view, cell) !== getCellValue(state.view, cell)).map(getItemId);
  state.activeItemId = findFollowingItemId(view, followsQuestion);
  if (view.revision !== state.view.revision || ![0, 1].includes(view.version - state.view.version)) interruptionCount++;
  Object.assign(state, { view, requestError: null });
  if (!hasSameWords) state.candidateHead = null;
  const isEditing = state.candidateHead !== null || isTyping();
  state.selectedWord = Math.min((followsQuestion && !isEditing && getActiveItem()?.word) || state.selectedWord, view.words.length);
  selectWord(state.candidateHead ?? state.selectedWord);
}

const isTyping = () => getElement("fields").contains(document.activeElement) || document.querySelector("dialog[open]") !== null;

async function reloadView(followsQuestion = false) {
  const response = await requestWithRetry("GET", "");
  if (response.ok) updateView(response.data, followsQuestion);
}

function showError(error) {
  interruptionCount++;
  state.requestError = error;
  selectWord(error.faults?.find((validationError) => validationError.word)?.word ?? state.selectedWord);
}

async function handleResponse({ ok, data }, followsQuestion = false) {
  if (ok) return updateView(data, followsQuestion);
  await reloadView();
  showError(data);
}

// Handles the response to an outbox request. The outbox has already added a notice if the request failed.
async function handleOutboxResponse({ ok, data }, { sentenceId, sentId, path, body }, followsQuestion) {
  if (sentenceId !== page.sentenceId) return ok && showStatus(`Sent your earlier work on ${sentId}.`);
  if (!ok) {
    interruptionCount++;
    await reloadView();
  } else if (path === "/steps") await (data ? updateView(data, followsQuestion) : reloadView(followsQuestion));
  else if (path === "/reject") await navigateAway(`Rejected ${sentId}.`);
  else if (body.flag) await navigateAway(`Flagged ${sentId}.`);
  else showNewComment();
  if (path === "/steps" && --pendingStepCount === 0) pendingAnswer = null;
}

// Reloads the page after the pending requests, unless one of them has an error to show.
function showNewComment() {
  const message = "Your comment is added.", initialInterruptionCount = interruptionCount;
  enqueueTask(() => (interruptionCount === initialInterruptionCount ? navigateAway(message, page.sentenceUrl) : showStatus(message)));
}

// Queues `step` for the draft. With `followsQuestion`, the selection then moves to the next question.
export function sendStep(step, followsQuestion = false) {
  const description = describeStep(step), { locked, revision, version } = state.view;
  if (locked) return addNotice({ description, reason: locked });
  // An undo must remove the step that the user saw last, and no other.
  const body = { revision, step, version: step.do === "undo" ? version + pendingStepCount : undefined };
  pendingStepCount++;
  pendingAnswer = null;
  enqueueRequest("/steps", body, description, (response, request) => handleOutboxResponse(response, request, followsQuestion));
}

// Sends a decision on the draft, after the pending steps. It is refused if anything unexpected happened since
// the user acted, or if `isOutdated()`. `sentenceId` defaults to this page's sentence.
// `options` may be a function, which is called when the request is sent.
function sendDecision(description, path, options, onSuccess, { isOutdated = () => false, sentenceId } = {}) {
  if (isDebounced(description) || !trackRequest(description)) return;
  const initialInterruptionCount = interruptionCount;
  enqueueTask(async () => {
    if (state.isLeaving) return;
    const isInterrupted = interruptionCount !== initialInterruptionCount || isOutdated();
    const response = isInterrupted ? null : await requestWithRetry("POST", path, { ...getVersions(), ...(typeof options === "function" ? options() : options) }, { sentenceId });
    confirmRequest(description);
    if (!response) showError({ error: `“${description}” was not done: an edit was refused, or the tree changed, just before. Check the tree first.` });
    else await (response.ok ? onSuccess() : handleResponse(response));
  });
}

// Navigates to `url` once the user has finished typing. Edits made since the decision keep the user on this sentence.
async function navigateAway(message, url = page.queueUrl) {
  while (isTyping()) await sleep(POLL_MILLISECONDS);
  if (state.isLeaving) return;
  state.isLeaving = getElement("desk").inert = true;
  const hasLaterEdits = pendingStepCount > 0 && url !== page.sentenceUrl;
  storeStatus(hasLaterEdits ? `${message} Your later edits are in a draft.` : message);
  if (hasLaterEdits || url === page.sentenceUrl) location.reload();
  else location.assign(url);
}

function saveDraft(allowErrors) {
  const { view } = state;
  if (view.locked) return;
  if (view.needs_whole_check && !state.isFullReview) {
    if (isDebounced("On to the check")) return;
    startDebounce();
    return ACTIONS.checkWhole();
  }
  const [unseenRow] = listUnseenRows(); // nothing is confirmed before it has been in view
  if (unseenRow) {
    unseenRow.scrollIntoView({ block: "start" });
    return renderSaveButton();
  }
  const options = { checked_whole: state.isFullReview, despite_faults: allowErrors, overwrite: overwrittenRevision === view.revision };
  // A pending step may change a cell that the user saw, which is then not confirmed.
  const isUnchanged = (item) => item.column && view.tokenization === state.view.tokenization && getCellValue(view, item) === getCellValue(state.view, item);
  const shownItems = listItems(), getOptions = () => ({ ...options, confirmed: shownItems.filter(isUnchanged).map(({ word, column }) => [word, column]) });
  sendDecision("Save", "/save", getOptions, () => navigateAway(`Saved ${view.sent_id}.`));
}

// Ends head selection, and attaches the referenced word to `head` unless that is the word itself.
export function setHead(head, wordReference = createWordReference()) {
  const { shouldFocusRelation } = state;
  Object.assign(state, { candidateHead: null, shouldFocusRelation: false });
  if (head === wordReference.word) return render();
  sendStep({ do: "attach", ...wordReference, head });
  render();
  if (shouldFocusRelation && head) getElement("deprel").focus();
}

// Answers `item` with a 1-based option. Option 0 starts head selection, or focuses the cell's field.
// `isClick` means that the user pointed at the item, so it cannot be meant for one that is not shown yet.
export function answerItem(item, optionNumber, isClick) {
  if (isClick && getItemId(item) !== getItemId(getActiveItem())) pendingAnswer = null;
  if (optionNumber === pendingAnswer) return;
  selectItem(item);
  if (!item.column) return answerBoundaryQuestion(item, optionNumber);
  if (optionNumber === 0) return item.column === "arc" ? ACTIONS.chooseHead(true) : getElement(item.column).focus();
  const { head, deprel, value } = item.options[optionNumber - 1];
  const step = item.column === "arc" ? { do: "attach", head, deprel } : { do: "tag", column: item.column, value };
  sendAnswer({ ...step, ...createWordReference() }, optionNumber);
}

function sendAnswer(step, optionNumber) {
  // The key may be meant for the next question, which the user has not seen.
  if (pendingAnswer !== null) return addNotice({ description: describeStep(step), reason: "Your first answer to this question was still being sent." });
  sendStep(step, true);
  pendingAnswer = optionNumber;
}

// Option 1 confirms the segmentation, and option 2 applies the alternative.
function answerBoundaryQuestion({ kind, offset, alternative, word, forms, previous_sentence }, optionNumber) {
  const wordReference = createWordReference(word);
  if (optionNumber === 1) sendAnswer({ do: "confirm_boundary", kind, offset }, optionNumber);
  else if (alternative === "split_token") sendAnswer({ do: "split", ...wordReference, forms }, optionNumber);
  else if (alternative === "expand_token") sendAnswer({ do: "split", ...wordReference, forms, multiword: true }, optionNumber);
  else if (alternative === "merge_tokens") sendAnswer({ do: "merge", ...wordReference }, optionNumber);
  else if (pendingAnswer !== null) return showStatus("Your first answer to this question was still being sent.");
  else if (alternative === "split_sentence") return ACTIONS.splitSentence(null, wordReference);
  else return alternative === "join_next" ? ACTIONS.joinSentences() : joinPreviousSentence(previous_sentence);
  enqueueTask(() => needsParse() && requestParse(false));
}

function joinPreviousSentence({ id, revision }) {
  const url = page.sentenceUrlPrefix + id, options = { revision, version: undefined, include_settled: true };
  sendDecision("Join with the previous sentence", "/join", options, () => reloadAndParse(url), { sentenceId: id });
}

// Returns whether the words have no analyses. A part of a split or join that has regained its earlier tree has them.
const needsParse = () => ["settle", "confirm"].includes(state.view.task) && !Object.keys(state.view.rivals).length;

function reloadAndParse(url = page.sentenceUrl) {
  sessionStorage.setItem("parse", url);
  return navigateAway("The boundary is changed.", url);
}

function splitToken({ forms: text }, wordReference, multiword) {
  const forms = text.split("|").map((form) => form.trim()).filter(Boolean);
  sendStep({ do: "split", ...wordReference, forms, multiword });
}

const joinSentences = (options) => sendDecision("Join with the next sentence", "/join", options, reloadAndParse);

// An action that a dialog starts gets its fields, and a reference to the word that was selected when it opened.
export const ACTIONS = {
  save: () => saveDraft(false),
  despiteFaults: () => saveDraft(true),
  overwrite() {
    overwrittenRevision = state.view.revision;
    saveDraft(false);
  },
  discard: () => discardDraft(async (response) => {
    await handleResponse(response, true);
    if (response.ok) showStatus("Your draft is discarded.");
  }),
  undo: () => sendStep({ do: "undo" }, true),
  confirmPhrase: () => sendStep({ do: "confirm_phrase", ...createWordReference() }, true),
  reuse: () => sendStep({ do: "reuse" }),
  skip: () => sendDecision("Skip", "/skip", {}, () => navigateAway(`Skipped ${page.sentId}.`)),
  reject: ({ reason }) => enqueueRequest("/reject", { revision: state.view.revision, reason }, reason ? `Reject for “${reason}”` : "Reject", handleOutboxResponse),
  comment: ({ text }) => text.trim() && enqueueRequest("/notes", { text }, `Comment “${text}”`, handleOutboxResponse),
  flag: ({ text }) => enqueueRequest("/notes", { text, flag: true }, text ? `Flag with “${text}”` : "Flag", handleOutboxResponse),
  splitToken: (fields, wordReference) => splitToken(fields, wordReference, false),
  expandToken: (fields, wordReference) => splitToken(fields, wordReference, true),
  mergeTokens: (_, wordReference = createWordReference()) => sendStep({ do: "merge", ...wordReference }),
  splitSentence(_, { word, form, tokenization } = createWordReference()) {
    sendDecision(`Start a new sentence at “${form}”`, "/split", { word }, reloadAndParse, { isOutdated: () => tokenization !== state.view.tokenization });
  },
  joinSentences() {
    const nextSentence = state.view.next_sentence;
    if (!nextSentence?.is_settled) return joinSentences({});
    getElement("next-sent-id").textContent = nextSentence.sent_id;
    getElement("next-state").textContent = nextSentence.state.replace("_", " ");
    getElement("joining").showModal();
  },
  joinSettled: () => joinSentences({ include_settled: true }),
  parseAgain: () => requestParse(true),
  chooseHead(shouldFocusRelation = false) {
    if (state.view.locked) return;
    Object.assign(state, { candidateHead: state.selectedWord, shouldFocusRelation });
    selectWord(state.view.words[state.selectedWord - 1].head || state.selectedWord);
  },
  compare() {
    state.isComparing = !state.isComparing;
    const [first, second] = Object.values(state.view.rivals);
    const differingWords = state.view.words.flatMap((_, index) => (second && (first.heads[index] !== second.heads[index] || first.deprels[index] !== second.deprels[index]) ? [index + 1] : []));
    const keepsSelection = !state.isComparing || differingWords.includes(state.selectedWord);
    selectWord(state.candidateHead ?? (keepsSelection ? state.selectedWord : differingWords[0] ?? state.selectedWord));
  },
  checkWhole() {
    state.isFullReview = !state.isFullReview;
    selectWord(state.isFullReview ? 1 : state.selectedWord);
  },
};

function requestParse(showsError) {
  enqueueTask(async () => {
    if (state.isLeaving) return;
    const response = await requestWithRetry("POST", "/parse");
    if (response.ok) {
      showStatus("Parsing…");
      waitForParse();
    } else if (showsError) await handleResponse(response);
  });
}

// Polls until the parse is ready and applies it. The user can keep editing meanwhile.
async function waitForParse() {
  let response;
  do {
    await sleep(POLL_MILLISECONDS);
    response = await requestWithRetry("GET", "/parse");
  } while (response.ok && !response.data.is_ready);
  enqueueTask(async () => {
    if (state.isLeaving) return;
    if (response.ok) response = await requestWithRetry("POST", "/steps", { revision: state.view.revision, step: { do: "take_parse", id: createId() } });
    interruptionCount++; // a save that is already waiting was meant for the earlier tree
    showStatus(response.ok ? "Parsed again." : "");
    await handleResponse(response, true);
  });
}

export function initializePage() {
  if (restoreStatus() || followsFormSubmission()) startDebounce();
  history.replaceState(null, "", page.sentenceUrl); // so that Back and Reload come to this sentence
  initializeNotices(false);
  const word = state.view.words[page.word - 1] ? page.word : getActiveItem()?.word;
  selectWord(word ?? state.view.answered.at(-1) ?? 1);
  const requests = sendStoredRequests((response, request) => handleOutboxResponse(response, request, true));
  pendingStepCount = requests.filter(({ sentenceId, path }) => sentenceId === page.sentenceId && path === "/steps").length;
  if (needsParse() && sessionStorage.getItem("parse") === page.sentenceUrl) requestParse(false);
  sessionStorage.removeItem("parse");
  enqueueTask(() => {});
}
