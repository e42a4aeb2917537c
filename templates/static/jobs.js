// Keeps the list of jobs and the first steps up to date, without touching the forms around them.

const POLL_MILLISECONDS = 2000;
const source = document.getElementById("jobs").dataset.source;

setInterval(async () => {
  const response = document.hidden ? null : await fetch(source, { redirect: "error" }).catch(() => null);
  const text = response?.ok && (await response.text());
  if (!text) return;
  for (const part of new DOMParser().parseFromString(text, "text/html").body.children) {
    const element = document.getElementById(part.id);
    // Replacing unchanged elements would move the focus.
    if (element.innerHTML.trim() !== part.innerHTML.trim()) element.innerHTML = part.innerHTML;
  }
}, POLL_MILLISECONDS);
