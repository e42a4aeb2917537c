// Ignores a decision that arrives too soon for the user to have seen what it decides, as a doubled key or click does.

import { showStatus } from "./page.js";
import { markBusy, sleep } from "./server.js";

const DEBOUNCE_MILLISECONDS = 500;
let activeTimerCount = 0;

export function startDebounce() {
  activeTimerCount++;
  markBusy(sleep(DEBOUNCE_MILLISECONDS).then(() => activeTimerCount--));
}

// Returns whether a form led to this page, such as the sign-in form, whose Enter may be doubled too.
export const followsFormSubmission = () => performance.getEntriesByType("navigation")[0]?.redirectCount > 0;

// Returns whether the action must be ignored, and tells the user if so.
export function isDebounced(description) {
  if (activeTimerCount) showStatus(`“${description}” was ignored: the page had only just changed.`);
  return activeTimerCount > 0;
}
