// Submits the upload form without leaving the page, so that the chosen file stays in it until it is confirmed.

const form = document.getElementById("upload");
const result = document.getElementById("upload-result");
const fields = [...form.querySelectorAll("[aria-invalid]")];
const maxBytes = Number(form.dataset.maxBytes);
const FORM_OVERHEAD_BYTES = 2 ** 14; // the other fields and the multipart headers count toward the limit

function showMessage(text, className, role) {
  const paragraph = Object.assign(document.createElement("p"), { className: `${className} form-error`, role, textContent: text });
  result.replaceChildren(paragraph);
}

function showError(text) {
  showMessage(text, "problem", "alert");
}

// Shows the preview or the error of the returned page, and marks the fields that it marks.
function showResponse(returnedPage, status) {
  const returnedResult = returnedPage.getElementById("upload-result");
  if (!returnedResult) return showError(returnedPage.querySelector("[role=alert]")?.textContent ?? `The server answered with status ${status}.`);
  for (const field of fields) field.ariaInvalid = returnedPage.getElementById(field.id).ariaInvalid;
  result.replaceChildren(...returnedResult.childNodes);
  result.querySelector("[autofocus]").focus();
}

// Disables the controls during a request, so that a preview always matches the form.
function setBusy(isBusy) {
  form.ariaBusy = isBusy;
  for (const control of form.elements) control.disabled = isBusy;
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  const body = new FormData(form, event.submitter);
  const file = body.get("file");
  if (file.size > maxBytes - FORM_OVERHEAD_BYTES) {
    form.elements.file.ariaInvalid = true;
    return showError(`${file.name} exceeds the limit of ${maxBytes / 2 ** 20} MB for an upload. Compress it, or divide it.`);
  }
  showMessage(`${body.has("confirmed") ? "Adding" : "Reading"} ${file.name}…`, "note", "status");
  setBusy(true);
  try {
    const response = await fetch(form.action, { method: "POST", body, redirect: "manual" });
    // The file is stored, or the sign-in has expired. The Project page handles both.
    if (response.type === "opaqueredirect") return location.assign(form.dataset.pageUrl);
    showResponse(new DOMParser().parseFromString(await response.text(), "text/html"), response.status);
  } catch {
    showError(`${file.name} could not be sent. Check the connection. If the file has changed, choose it again.`);
  }
  setBusy(false);
});

// A preview describes the values that it was made with. An error stays until the next submission.
form.addEventListener("input", () => document.getElementById("preview")?.remove());

// A link to a field moves the focus there. Following it could reload the page, which would lose the file.
result.addEventListener("click", (event) => {
  const field = fields.find(({ id }) => event.target.hash === `#${id}`);
  if (!field) return;
  event.preventDefault();
  field.focus();
});
