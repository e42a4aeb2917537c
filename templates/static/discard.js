// Discards the user's draft of the sentence, after a confirmation if it has edits.

import { getElement } from "./page.js";
import { enqueueTask, requestWithRetry } from "./server.js";

export function discardDraft(onResponse) {
  const deleteDraft = () => enqueueTask(async () => onResponse(await requestWithRetry("DELETE", "/steps")));
  enqueueTask(async () => {
    const response = await requestWithRetry("GET", ""); // another tab may have added edits
    if (!response.ok) return onResponse(response);
    if (!response.data.can_undo) return deleteDraft();
    getElement("discarding").onsubmit = ({ submitter }) => {
      if (submitter.value === "confirm") deleteDraft();
    };
    getElement("discarding").showModal();
  });
}
