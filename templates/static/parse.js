// Submits the parse form on Enter, and only once while a worker answers.

const form = document.getElementById("parse-form");
const button = form.querySelector("button");

function setWaiting(isWaiting) {
  button.disabled = isWaiting;
  document.getElementById("parse-status").textContent = isWaiting ? "Parsing… An idle worker first loads the model." : "";
}

form.elements.text.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  button.click();
});
form.addEventListener("submit", () => setWaiting(true));
window.addEventListener("pageshow", () => setWaiting(false));
