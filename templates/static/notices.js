// Lists the edits that were not made. A notice stays in localStorage, and on every page of the workbench, until
// the user dismisses it.

import { createElement, createId, getElement, listStorageKeys, page } from "./page.js";

const NOTICE_PREFIX = `notice:${page.owner}:`;
const UNCONFIRMED_KEY = `unconfirmed:${page.owner}`;
const UNCONFIRMED_REASON = "The page closed before the server confirmed it.";
const unconfirmedRequests = new Map();
let displayedKeys = [];

export const hasNotice = (id) => localStorage.getItem(NOTICE_PREFIX + id) !== null;

export function addNotice({ id = createId(), sentenceId = page.sentenceId, sentId = page.sentId, description, reason }) {
  localStorage.setItem(NOTICE_PREFIX + id, JSON.stringify({ sentenceId, sentId, description, reason }));
  renderNotices();
}

// Records a request that no later page sends again, such as a save. If it is still recorded when this tab loads
// its next page, it becomes a notice. Returns false if a request with this `description` is already pending.
export function trackRequest(description) {
  if (unconfirmedRequests.has(description)) return false;
  unconfirmedRequests.set(description, { sentenceId: page.sentenceId, sentId: page.sentId, description });
  storeUnconfirmedRequests();
  return true;
}

export function confirmRequest(description) {
  unconfirmedRequests.delete(description);
  storeUnconfirmedRequests();
}

function storeUnconfirmedRequests() {
  sessionStorage.setItem(UNCONFIRMED_KEY, JSON.stringify([...unconfirmedRequests.values()]));
}

// With `isConfirmed`, this page is the server's answer to the request that the previous page tracked.
export function initializeNotices(isConfirmed) {
  const requests = isConfirmed ? [] : JSON.parse(sessionStorage.getItem(UNCONFIRMED_KEY) ?? "[]");
  for (const request of requests) addNotice({ ...request, reason: UNCONFIRMED_REASON });
  storeUnconfirmedRequests();
  getElement("dismiss").addEventListener("click", () => {
    for (const key of displayedKeys) localStorage.removeItem(key);
    getElement("dismiss").blur();
    renderNotices();
  });
  addEventListener("storage", ({ key }) => key?.startsWith(NOTICE_PREFIX) && renderNotices());
  renderNotices();
}

function renderNotices() {
  displayedKeys = listStorageKeys(NOTICE_PREFIX);
  const notices = displayedKeys.map((key) => JSON.parse(localStorage.getItem(key))).filter(Boolean);
  getElement("notices").hidden = !notices.length;
  getElement("notices").querySelector("ul").replaceChildren(...notices.map(({ sentenceId, sentId, description, reason }) => {
    const link = createElement("a", { href: page.sentenceUrlPrefix + sentenceId }, createElement("bdi", {}, sentId));
    return createElement("li", {}, ...(sentenceId === page.sentenceId ? [] : [link, ": "]), createElement("strong", {}, `${description}.`), ` ${reason}`);
  }));
}
