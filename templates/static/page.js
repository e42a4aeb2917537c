// The page data from the server, the client-side state, and DOM helpers.

export const getElement = (id) => document.getElementById(id);
export const queryAll = (selector) => [...document.querySelectorAll(selector)];
export const page = JSON.parse(getElement("page-data").textContent);

export const state = {
  view: page.view, // the draft, as the server last described it
  selectedWord: 1, // word IDs are 1-based, and 0 is the root
  candidateHead: null, // the word that would become the head, while one is being chosen
  shouldFocusRelation: false, // once that head is chosen
  activeItemId: null, // of the row that the digit keys answer
  changedCells: [], // the item ids of the cells that the last step changed
  requestError: null,
  isFullReview: false,
  isComparing: false,
  isLeaving: false,
};

export const getWordForm = (word) => (word ? state.view.words[word - 1].form : "root");

// Returns the fields by which a step names word number `word`. The server refuses them once the words have changed.
export const createWordReference = (word = state.selectedWord) => ({ word, form: getWordForm(word), tokenization: state.view.tokenization });

let idCount = 0;

// Returns a unique id. Ids sort in the order of their creation.
export const createId = () => `${Date.now()}-${String(idCount++).padStart(5, "0")}-${Math.random().toString(36).slice(2)}`;
export const listStorageKeys = (prefix) => Object.keys(localStorage).filter((key) => key.startsWith(prefix)).sort();

// Shows `message` in the navigation bar, or in a row below it if it does not fit.
export function showStatus(message) {
  const flash = getElement("flash");
  flash.textContent = message;
  flash.classList.remove("banner");
  flash.classList.toggle("banner", flash.scrollWidth > flash.clientWidth);
}

export const storeStatus = (message) => sessionStorage.setItem("said", message);

// Shows the status message that the previous page stored, and returns whether there was one.
export function restoreStatus() {
  const message = sessionStorage.getItem("said");
  sessionStorage.removeItem("said");
  if (message) showStatus(message);
  return Boolean(message);
}

// Children that are strings become text, and never markup.
export function createElement(name, properties, ...children) {
  const element = Object.assign(document.createElement(name), properties);
  element.append(...children);
  return element;
}

export const createQuote = (text) => createElement("strong", {}, "“", createElement("bdi", {}, text), "”");
