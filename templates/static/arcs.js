// Draws a dependency tree as arcs over its words. Trees of one sentence share their columns.

const LEVEL_HEIGHT_PIXELS = 19;
const CORNER_RADIUS_PIXELS = 8;
const MARGIN_PIXELS = 14;
const MIN_SCALE = 0.8; // a tree that needs less to fit is scrolled instead
const MAX_LABEL_DISTANCE_PIXELS = 200; // from its word, so that both are in view
const measuringContext = document.createElement("canvas").getContext("2d");

function measureText(text, style) {
  measuringContext.font = `${style} ${getComputedStyle(document.body).fontFamily}`;
  return measuringContext.measureText(text).width;
}
const measureLabel = (label) => measureText(label, "600 12px") + 8;
const truncateForm = (form) => ([...form].length > 32 ? [...form].slice(0, 31).join("") + "…" : form);

function appendSvgElement(parent, name, attributes, text) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  if (text !== undefined) element.textContent = text;
  parent.append(element);
  return element;
}

// Returns the position and width of each word, with space for the labels of arcs between adjacent words.
export function computeLayout(forms, tags, trees, rightToLeft, availableWidth) {
  const widths = forms.map((form, index) => Math.max(measureText(truncateForm(form), "16px"), measureText(tags[index], "11px")) + 14);
  const centers = [];
  forms.forEach((_, index) => {
    const labelGaps = trees.flatMap(({ heads, deprels }) => [
      heads[index] === index ? measureLabel(deprels[index]) + 22 : 0,
      heads[index - 1] === index + 1 ? measureLabel(deprels[index - 1]) + 22 : 0,
    ]);
    centers.push(index ? centers[index - 1] + Math.max((widths[index - 1] + widths[index]) / 2 + 4, ...labelGaps) : MARGIN_PIXELS + widths[0] / 2 + 6);
  });
  const width = centers.at(-1) + widths.at(-1) / 2 + MARGIN_PIXELS + 6;
  const scale = width * MIN_SCALE <= availableWidth ? Math.min(availableWidth / width, 1) : 1;
  return { forms, widths, width, scale, centers: rightToLeft ? centers.map((x) => width - x) : centers };
}

// Returns the level of each arc: one above all the shorter arcs that it overlaps.
function computeArcLevels(heads, isDrawn) {
  const levels = heads.map(() => 0), maxLevels = heads.map(() => 0);
  const arcs = heads.map((head, index) => ({ index, from: Math.min(head - 1, index), to: Math.max(head - 1, index) }));
  for (const { index, from, to } of arcs.filter((arc) => arc.from >= 0 && isDrawn(arc.index)).sort((a, b) => a.to - a.from - (b.to - b.from))) {
    levels[index] = Math.max(0, ...maxLevels.slice(from, to)) + 1;
    maxLevels.fill(levels[index], from, to);
  }
  return levels;
}

// Draws the options of a question about `word` as numbered arcs under the words, and returns their height.
function drawOptions(svg, layout, baselineY, word, options) {
  const x = layout.centers[word - 1];
  const [lines, labels] = [0, 1].map(() => appendSvgElement(svg, "g", {}));
  const heads = [...new Set(options.map((option) => option.head))];
  const getDistance = (head) => (head ? Math.abs(head - word) : Infinity);
  const levels = { "-1": 0, 1: 0 };
  let maxLevel = 0;
  for (const head of heads.sort((a, b) => getDistance(a) - getDistance(b))) {
    const start = head ? layout.centers[head - 1] : x, direction = Math.sign(x - start);
    const level = head ? ++levels[direction] : maxLevel + 1, y = baselineY + level * LEVEL_HEIGHT_PIXELS - 4;
    const optionNumbers = options.flatMap((option, index) => (option.head === head ? [index + 1] : []));
    const getAttributes = (kind) => ({ class: `${kind} option`, "data-word": word, "data-option": optionNumbers[0] });
    const end = x - direction * 6, arc = appendSvgElement(lines, "g", getAttributes("arc"));
    const curve = `M${start},${baselineY} V${y - CORNER_RADIUS_PIXELS} q0,${CORNER_RADIUS_PIXELS} ${direction * CORNER_RADIUS_PIXELS},${CORNER_RADIUS_PIXELS} H${end - direction * CORNER_RADIUS_PIXELS} q${direction * CORNER_RADIUS_PIXELS},0 ${direction * CORNER_RADIUS_PIXELS},${-CORNER_RADIUS_PIXELS}`;
    appendSvgElement(arc, "path", { class: "line", d: `${head ? curve : `M${x},${y}`} V${baselineY + 5}` });
    appendSvgElement(arc, "path", { class: "tip", d: `M${end - 3.5},${baselineY + 7} h7 l-3.5,-7z` });
    // Near the word, which is in view even when the head is not.
    addLabel(appendSvgElement(labels, "g", getAttributes("label")), x - direction * Math.min(Math.abs(x - start) / 2 + 3, 110), y, optionNumbers.join(" "));
    maxLevel = Math.max(maxLevel, level);
  }
  return maxLevel * LEVEL_HEIGHT_PIXELS + 8;
}

function addLabel(group, x, y, text) {
  const width = Math.max(measureLabel(text), 18);
  appendSvgElement(group, "rect", { x: x - width / 2, y: y - 8.5, width, height: 17, rx: 4 });
  appendSvgElement(group, "text", { x, y: y + 4 }, text);
}

// Draws the arcs of `tree` scaled to fit `svg`, and marks the part that is visible in `scroller`.
export function drawOverview(svg, tree, scroller) {
  const box = tree.firstChild.getBBox(), width = tree.width.baseVal.value;
  const left = scroller.getBoundingClientRect().left - tree.getBoundingClientRect().left;
  svg.toggleAttribute("hidden", width <= scroller.clientWidth);
  svg.setAttribute("viewBox", `0 ${box.y - 8} ${width} ${box.height + 8}`);
  svg.replaceChildren(tree.firstChild.cloneNode(true));
  appendSvgElement(svg, "rect", { x: left, y: box.y - 8, width: scroller.clientWidth, height: box.height + 8 });
}

// `getClasses(word)` returns the CSS classes of a word and its arc. Tags, tokens and a question are drawn if the tree has them.
// `tree.isDrawn(index)` can leave arcs out.
export function drawTree(svg, layout, tree, getClasses) {
  const isDrawn = tree.isDrawn ?? (() => true), levels = computeArcLevels(tree.heads, isDrawn);
  const rootLevel = Math.max(...levels) + 1;
  const baselineY = rootLevel * LEVEL_HEIGHT_PIXELS + 10;
  svg.replaceChildren();
  const [lines, labels, words] = [0, 1, 2].map(() => appendSvgElement(svg, "g", {}));
  tree.heads.forEach((head, index) => {
    const x = layout.centers[index], deprel = tree.deprels[index];
    const getAttributes = (kind) => ({ class: [kind, ...getClasses(index + 1)].join(" "), "data-word": index + 1 });
    const word = appendSvgElement(words, "g", getAttributes("word"));
    appendSvgElement(word, "rect", { x: x - layout.widths[index] / 2, y: baselineY + 2, width: layout.widths[index], height: tree.upos ? 40 : 25, rx: 6 });
    appendSvgElement(word, "text", { x, y: baselineY + 20 }, truncateForm(layout.forms[index]));
    if (tree.upos) appendSvgElement(word, "text", { class: "tag", x, y: baselineY + 36 }, tree.upos[index]);
    if (!isDrawn(index)) return;

    const y = baselineY - (head ? levels[index] : rootLevel) * LEVEL_HEIGHT_PIXELS;
    const direction = head ? Math.sign(x - layout.centers[head - 1]) : 0;
    // Higher arcs leave the head nearer to its middle, so that they do not cross the lower ones.
    const start = head ? layout.centers[head - 1] + direction * Math.max(13 - 2 * levels[index], 5) : x;
    const corner = `V${y + CORNER_RADIUS_PIXELS} q0,${-CORNER_RADIUS_PIXELS} ${direction * CORNER_RADIUS_PIXELS},${-CORNER_RADIUS_PIXELS} H${x - direction * CORNER_RADIUS_PIXELS} q${direction * CORNER_RADIUS_PIXELS},0 ${direction * CORNER_RADIUS_PIXELS},${CORNER_RADIUS_PIXELS}`;
    const arc = appendSvgElement(lines, "g", getAttributes("arc"));
    appendSvgElement(arc, "path", { class: "line", d: `${head ? `M${start},${baselineY} ${corner}` : `M${x},${y}`} V${baselineY - 5}` });
    appendSvgElement(arc, "path", { class: "tip", d: `M${x - 3.5},${baselineY - 7} h7 l-3.5,7z` });

    addLabel(appendSvgElement(labels, "g", getAttributes("label")), x - direction * Math.min(Math.abs(x - start) / 2, MAX_LABEL_DISTANCE_PIXELS), y, deprel);
  });
  for (const { first, last } of tree.tokens?.filter((token) => token.last > token.first) ?? []) {
    appendSvgElement(svg, "path", { class: "multiword", d: `M${layout.centers[first - 1]},${baselineY + 41} v3 H${layout.centers[last - 1]} v-3` });
  }
  const height = baselineY + (tree.upos ? 46 : 30), { word, options } = tree.question ?? {};
  // Space is always reserved for the options, so that the page does not jump between questions.
  const spaceBelow = Math.max(word ? drawOptions(svg, layout, height - 2, word, options) : 0, tree.minSpaceBelow ?? 0);
  svg.setAttribute("viewBox", `0 0 ${layout.width} ${height + spaceBelow}`);
  svg.setAttribute("width", Math.floor(layout.width * layout.scale));
  svg.setAttribute("height", (height + spaceBelow) * layout.scale);
}
