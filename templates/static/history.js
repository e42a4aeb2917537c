// Starts the history page.

import { discardDraft } from "./discard.js";
import { addNotice, initializeNotices } from "./notices.js";
import { sendStoredRequests } from "./outbox.js";
import { getElement, page, restoreStatus, storeStatus } from "./page.js";
import { enqueueTask } from "./server.js";

getElement("discard")?.addEventListener("click", () => discardDraft((response) => {
  if (!response.ok) return addNotice({ description: "Discard draft", reason: response.data.error });
  storeStatus("Your draft is discarded.");
  location.reload();
}));
initializeNotices(false);
restoreStatus();
const isOutdated = sendStoredRequests(() => {}).some(({ sentenceId }) => sentenceId === page.sentenceId);
enqueueTask(() => isOutdated && location.reload());
