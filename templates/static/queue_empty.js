// Starts the page of an empty queue, which must still send stored requests and show those that were refused.

import { initializeNotices } from "./notices.js";
import { sendStoredRequests } from "./outbox.js";
import { restoreStatus, showStatus } from "./page.js";
import { finishSubmission } from "./readings_form.js";
import { enqueueTask } from "./server.js";

initializeNotices(finishSubmission());
restoreStatus();
sendStoredRequests((response, { sentId }) => response.ok && showStatus(`Sent your earlier work on ${sentId}.`));
enqueueTask(() => {});
