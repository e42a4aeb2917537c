// Calls the sentence API, one request at a time, and retries while the server is unreachable.

import { createElement, getElement, page } from "./page.js";

const RETRY_MILLISECONDS = 1500;
let lastTask = Promise.resolve();
let pendingTaskCount = 0;

export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

// Sets aria-busy on the page until `promise` settles.
export function markBusy(promise) {
  const container = document.querySelector("[aria-busy]");
  pendingTaskCount++;
  container.ariaBusy = true;
  return promise.finally(() => (container.ariaBusy = --pendingTaskCount > 0));
}

// Runs `action` after all earlier tasks have finished.
export function enqueueTask(action) {
  lastTask = markBusy(lastTask.then(action).catch(reportError));
}

export async function requestOnce(method, path, body, sentenceId = page.sentenceId) {
  const headers = { "Content-Type": "application/json", "X-CSRFToken": page.csrfToken };
  const response = await fetch(page.apiPrefix + sentenceId + path, { method, headers, body: JSON.stringify(body) });
  const isJson = response.headers.get("Content-Type") === "application/json" && response.status !== 204;
  const data = isJson ? await response.json() : { error: `The server answered: ${response.statusText}` };
  return { ok: response.ok, status: response.status, data };
}

// Retries until the server answers, or returns null once `isCancelled()`. Every request is idempotent.
export async function requestWithRetry(method, path, body, { sentenceId, isCancelled } = {}) {
  for (;;) {
    const response = isCancelled?.() ? null : await requestOnce(method, path, body, sentenceId).catch(() => null);
    if (response?.status === 401) {
      showConnectionWarning("You are no longer signed in. Your work is kept. ", createElement("a", { href: location.pathname }, "Sign in and go on"));
      return new Promise(() => {}); // later requests stay in the outbox for the next page
    }
    const hasResponse = response && ![502, 503, 504].includes(response.status);
    if (hasResponse || isCancelled?.()) {
      getElement("connection").hidden = true;
      return hasResponse ? response : null;
    }
    showConnectionWarning("The server is not answering. Your work is kept, and will be sent when it does.");
    await sleep(RETRY_MILLISECONDS);
  }
}

function showConnectionWarning(...message) {
  getElement("connection").replaceChildren(...message);
  getElement("connection").hidden = false;
}
