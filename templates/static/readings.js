// Starts the page of readings. Each key presses the control that names it.

import { followsFormSubmission, isDebounced, startDebounce } from "./debounce.js";
import { initializeNotices, trackRequest } from "./notices.js";
import { getElement, page, queryAll } from "./page.js";
import { finishSubmission, markReasonSubmitted, persistReason } from "./readings_form.js";
import { enqueueTask } from "./server.js";

let isSubmitting = false;

function handleSubmit(event) {
  const { dataset: { description }, value } = event.submitter;
  // A second submission would abort the first, which the server may not have received.
  if (isSubmitting || isDebounced(description)) return event.preventDefault();
  isSubmitting = true;
  trackRequest(description);
  if (["flag", "reject"].includes(value)) markReasonSubmitted();
}

document.addEventListener("keydown", (event) => {
  const isTyping = event.target.matches("input, select");
  const pressesFocused = event.key === "Enter" && event.target.matches("a, button, summary");
  if (isTyping || pressesFocused || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  queryAll("[data-key]").find((control) => control.dataset.key === key)?.click();
});
addEventListener("pageshow", (event) => event.persisted && location.reload());

initializeNotices(finishSubmission());
if (followsFormSubmission()) startDebounce();
history.replaceState(null, "", page.sentenceUrl); // so that Back and Reload come to this sentence
if (getElement("readings-form")) {
  persistReason(getElement("reason"));
  getElement("readings-form").addEventListener("submit", handleSubmit);
}
enqueueTask(() => {});
