// Describes a step in the words that the user saw, for the notice that it was not made.

import { getWordForm } from "./page.js";

export const COLUMN_NAMES = { lemma: "lemma", upos: "UPOS", xpos: "XPOS", feats: "features", misc: "MISC" };

// Call it when the user acts: `step.head` indexes the words on the page.
export function describeStep(step) {
  const word = `“${step.form}”`;
  switch (step.do) {
    case "attach":
      if (step.head === undefined) return `Set the relation of ${word} to ${step.deprel}`;
      return step.head ? `Attach ${word} to “${getWordForm(step.head)}”${step.deprel ? ` as ${step.deprel}` : ""}` : `Make ${word} the root`;
    case "tag": return `Set the ${COLUMN_NAMES[step.column]} of ${word} to “${step.value}”`;
    case "annotate": return `Set the sentence comments to “${step.comments.join(" / ")}”`;
    case "split": return `Split ${word} into “${step.forms.join("|")}”`;
    case "merge": return `Merge ${word} with the next token`;
    case "confirm_phrase": return `Confirm the phrase of ${word}`;
    case "confirm_boundary": return `Confirm a ${step.kind} boundary`;
    case "take": return `Take the tree of ${step.name}`;
    case "reuse": return "Take the decision on the identical sentence";
    case "undo": return "Undo";
  }
}
