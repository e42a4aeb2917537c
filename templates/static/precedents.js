// Shows earlier annotations of the selected word. The request bypasses the task queue, so that answers never wait for it.

import { createElement, getElement, getWordForm, page, state } from "./page.js";
import { requestOnce } from "./server.js";

const DEBOUNCE_MILLISECONDS = 150;
let latestQuery, timer;

export function renderConcordance() {
  const { view, selectedWord } = state;
  const item = view.review.find(({ word, column }) => word === selectedWord && column === "arc");
  const heads = (item?.options ?? [view.words[selectedWord - 1]]).map((arc) => arc.head);
  const query = String(new URLSearchParams([["form", getWordForm(selectedWord)], ...heads.filter(Boolean).map((head) => ["head", getWordForm(head)])]));
  if (query === latestQuery) return;
  latestQuery = query;
  getElement("precedents").replaceChildren();
  clearTimeout(timer);
  timer = setTimeout(async () => {
    const response = await requestOnce("GET", `/precedents?${query}`).catch(() => null);
    if (!response?.ok || query !== latestQuery) return;
    const rows = response.data.precedents.map(createRow);
    getElement("precedents").append(...(rows.length ? rows : [createElement("li", {}, "No annotator has analysed this word before.")]));
  }, DEBOUNCE_MILLISECONDS);
}

function createRow({ count, deprel, upos, head, sentence_id, word, example }) {
  const href = `${page.sentenceUrl.replace(/\d+$/, sentence_id)}?word=${word}`;
  const headNodes = head === null ? [] : [" of ", createElement("strong", {}, createElement("bdi", {}, head))];
  return createElement("li", {}, `${count}× before: ${upos} `, createElement("strong", {}, deprel), ...headNodes, " · ", createElement("a", { href, target: "_blank" }, createElement("bdi", {}, example)));
}
