// Shows the outcome of the decision after which a reviewer has returned to the list.

import { restoreStatus } from "./page.js";

restoreStatus();
