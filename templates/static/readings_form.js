// Carries the state of the readings form across its page loads, in sessionStorage.

import { page } from "./page.js";

const SUBMITTED_REASON_KEY = "submitted-reason";
const getReasonKey = () => `reason:${page.owner}:${page.sentenceId}`;

// Keeps the text of `field` until a flag or a rejection has stored it on the server.
export function persistReason(field) {
  field.value ||= sessionStorage.getItem(getReasonKey()) ?? "";
  field.addEventListener("input", () => sessionStorage.setItem(getReasonKey(), field.value));
}

export const markReasonSubmitted = () => sessionStorage.setItem(SUBMITTED_REASON_KEY, getReasonKey());

// Returns whether this page is the server's answer to the form. The redirect gives the outcome in the URL fragment.
export function finishSubmission() {
  const outcome = location.hash, reasonKey = sessionStorage.getItem(SUBMITTED_REASON_KEY);
  sessionStorage.removeItem(SUBMITTED_REASON_KEY);
  if (outcome === "#done" && reasonKey) sessionStorage.removeItem(reasonKey);
  history.replaceState(null, "", location.pathname + location.search);
  return ["#done", "#refused"].includes(outcome);
}
