// Replaces each section of the Releases page with its current version, until its task has finished.

const POLL_MILLISECONDS = 1500;
const listRunningSections = () => document.querySelectorAll("[data-source]");

async function refreshSections() {
  const [firstSection] = listRunningSections();
  if (!firstSection) return;
  const response = document.hidden ? null : await fetch(firstSection.dataset.source, { redirect: "manual" }).catch(() => null);
  if (response?.type === "opaqueredirect") return location.assign(firstSection.dataset.source); // the sign-in has expired
  const html = response?.ok ? await response.text().catch(() => "") : "";
  const currentPage = new DOMParser().parseFromString(html, "text/html");
  for (const section of listRunningSections()) section.replaceWith(currentPage.getElementById(section.id) ?? section);
  setTimeout(refreshSections, POLL_MILLISECONDS);
}

setTimeout(refreshSections, POLL_MILLISECONDS);

// A link to a field opens the <details> around it.
document.addEventListener("click", ({ target }) => {
  const field = target.matches("a[href^='#']") && document.getElementById(target.hash.slice(1));
  field?.closest?.("details")?.setAttribute("open", "");
});
