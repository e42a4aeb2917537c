// Keeps each step, comment, flag and rejection in localStorage until the server has answered it, so that neither
// a lost connection nor an expired sign-in loses it. A request that the server refuses becomes a notice.

import { addNotice, hasNotice } from "./notices.js";
import { createId, listStorageKeys, page, state } from "./page.js";
import { enqueueTask, requestWithRetry } from "./server.js";

const KEY_PREFIX = `${page.owner}:`;

export function enqueueRequest(path, body, description, onResponse) {
  const id = createId(), key = `${KEY_PREFIX}${page.sentenceId}:${id}`;
  const step = body.step && { ...body.step, id };
  localStorage.setItem(key, JSON.stringify({ ...body, step, path, description, sentId: page.sentId }));
  sendRequest(key, onResponse);
}

// Sends the requests that earlier pages left, for any sentence, and returns them.
export const sendStoredRequests = (onResponse) => listStorageKeys(KEY_PREFIX).map((key) => sendRequest(key, onResponse));

function readRequest(key) {
  const [sentenceId, id] = key.slice(KEY_PREFIX.length).split(":");
  const { path = "/steps", description = "An earlier edit", sentId = `Sentence ${sentenceId}`, ...body } = JSON.parse(localStorage.getItem(key)) ?? {};
  return { id, sentenceId: Number(sentenceId), sentId, path, description, body };
}

// Calls `onResponse(response, request)`. The response has no `data` if another tab sent the request first.
function sendRequest(key, onResponse) {
  const request = readRequest(key), { id, sentenceId, sentId, path, description, body } = request;
  enqueueTask(async () => {
    if (state.isLeaving) return;
    const response = await requestWithRetry("POST", path, body, { sentenceId, isCancelled: () => !localStorage.getItem(key) });
    if (response && !response.ok) addNotice({ id, sentenceId, sentId, description, reason: response.data.error });
    localStorage.removeItem(key);
    await onResponse(response ?? { ok: !hasNotice(id) }, request);
  });
  return request;
}
