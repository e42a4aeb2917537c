// Shows a reviewer both sides of two opinions that differ.

import { createElement, getElement, state } from "./page.js";

const FIRST_TAKE_KEY = 8;
const HEADINGS = ["Word", "Lemma", "UPOS", "XPOS", "Features", "Head", "Relation", "MISC"];
let renderedJson;

// Returns the names that the keys 8 and 9 take. An annotator who rejected the sentence has no tree to take.
export function getTreeNames() {
  const { dispute, rivals: candidateTrees } = state.view;
  return dispute?.map((decision) => (decision.is_rejected ? null : decision.annotator)) ?? Object.keys(candidateTrees);
}

export function createTakeButton(name) {
  const button = createElement("button", { className: "small", dir: "ltr" }, `Take the tree of ${name} `, createElement("kbd", {}, getTreeNames().indexOf(name) + FIRST_TAKE_KEY));
  button.dataset.take = name;
  return button;
}

export function renderDispute() {
  const { dispute, locked } = state.view, json = JSON.stringify([dispute, locked]);
  if (json === renderedJson) return;
  renderedJson = json;
  getElement("dispute").hidden = !dispute;
  getElement("dispute").replaceChildren(...(dispute ?? []).map((decision, index) => createDecisionCard(decision, dispute[1 - index])));
}

function createDecisionCard(decision, otherDecision) {
  const title = createElement("h2", {}, createElement("bdi", {}, decision.annotator), decision.is_rejected ? " rejected it" : " saved it");
  const button = decision.is_rejected ? createRejectButton(decision.reason) : createTakeButton(decision.annotator);
  button.hidden = Boolean(state.view.locked);
  const section = createElement("section", { className: "card" }, createElement("div", { className: "heading" }, title, button));
  if (decision.is_rejected) section.append(createElement("p", { dir: "auto" }, decision.reason || "No reason was given."));
  else section.append(...createDifferences(decision, otherDecision));
  for (const comment of decision.comments) section.append(createElement("p", { className: "muted", dir: "auto" }, markIf(!otherDecision.comments.includes(comment), comment)));
  return section;
}

function createRejectButton(reason) {
  const button = createElement("button", { className: "small" }, "Reject it too");
  Object.assign(button.dataset, { open: "rejection", reason: reason ?? "" });
  return button;
}

const markIf = (isDifferent, text) => createElement(isDifferent ? "mark" : "span", {}, createElement("bdi", {}, text));

// Returns a table of the cells that differ from `otherDecision`, after the words if those differ too.
function createDifferences(decision, otherDecision) {
  const hasSameWords = JSON.stringify(decision.forms) === JSON.stringify(otherDecision.forms);
  const rows = parseRows(decision.conllu, hasSameWords), otherRows = otherDecision.is_rejected ? rows : parseRows(otherDecision.conllu, hasSameWords);
  const matchingRows = hasSameWords ? otherRows : alignRows(rows, otherRows);
  const words = createElement("p", { dir: "auto" }, ...rows.flatMap(([form], index) => [markIf(!matchingRows[index], form), " "]));
  const isDifferent = (rowIndex, column) => rows[rowIndex][column] !== matchingRows[rowIndex]?.[column];
  const rowIndexes = [...rows.keys()].filter((rowIndex) => HEADINGS.some((_, column) => isDifferent(rowIndex, column)));
  if (!rowIndexes.length) return [words];
  const columns = [...HEADINGS.keys()].filter((column) => column === 0 || rowIndexes.some((rowIndex) => isDifferent(rowIndex, column)));
  const createCell = (rowIndex, column) => createElement("td", {}, markIf(matchingRows[rowIndex] ? isDifferent(rowIndex, column) : column === 0, rows[rowIndex][column]));
  const tableRows = rowIndexes.map((rowIndex) => createElement("tr", {}, ...columns.map((column) => createCell(rowIndex, column))));
  const header = createElement("thead", {}, createElement("tr", {}, ...columns.map((column) => createElement("th", {}, HEADINGS[column]))));
  const table = createElement("table", {}, header, createElement("tbody", {}, ...tableRows));
  const differences = createElement("div", { className: "differences", tabIndex: 0, role: "group", ariaLabel: `Where ${decision.annotator} differs` }, table);
  return hasSameWords ? [differences] : [words, differences];
}

// Returns one array of cells for each word, in the order of HEADINGS. Head indexes compare only between equal words.
function parseRows(conllu, withHeadIndex) {
  const words = conllu.split("\n").filter((line) => /^\d+\t/.test(line)).map((line) => line.split("\t"));
  return words.map(([, form, lemma, upos, xpos, feats, head, deprel, , misc]) => {
    const headName = Number(head) ? (withHeadIndex ? `${head} ` : "") + words[head - 1][1] : "root";
    return [form, lemma, upos, xpos, feats.replaceAll("|", " "), headName, deprel, misc.replaceAll("|", " ")];
  });
}

// Returns, for each of `rows`, the row of `otherRows` with the same form and number of earlier occurrences, if any.
function alignRows(rows, otherRows) {
  const rowsByForm = Map.groupBy(otherRows, ([form]) => form);
  return rows.map(([form]) => rowsByForm.get(form)?.shift());
}
