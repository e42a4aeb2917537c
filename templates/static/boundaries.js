// The question about a token, word or sentence boundary.

import { createElement, createQuote, state } from "./page.js";

// Returns the tokens that the question is about, in text order.
export function listBoundaryTokens({ alternative, word }) {
  const { tokens } = state.view, index = tokens.findIndex((token) => token.first === word);
  return tokens.slice(index - (alternative === "split_sentence"), index + 1 + (alternative === "merge_tokens"));
}

const createTokenList = (...forms) => createElement("span", { className: "token-list", dir: state.view.right_to_left ? "rtl" : "ltr" }, ...forms.map((form) => createElement("bdi", {}, form)));

// Returns the nodes of the heading, of the option that confirms, and of the option that applies the alternative.
export function describeBoundaryQuestion(question) {
  const { alternative, forms } = question, [token, nextToken] = listBoundaryTokens(question);
  switch (alternative) {
    case "split_token":
      return [["Is ", createQuote(token.form), " one token or two?"], ["Keep one token", createTokenList(token.form)], ["Split it", createTokenList(...forms)]];
    case "merge_tokens": {
      const mergedForm = forms.join(token.space_after ? " " : "");
      return [["Is ", createQuote(mergedForm), " two tokens or one?"], ["Keep two tokens", createTokenList(...forms)], ["Merge them", createTokenList(mergedForm)]];
    }
    case "expand_token": {
      const wordForms = state.view.words.slice(token.first - 1, token.last).map((word) => word.form);
      const describeWords = (parts) => [parts.length === 1 ? "One word" : `${parts.length} words`, createTokenList(...parts)];
      return [["Which words does ", createQuote(token.form), " consist of?"], ...[wordForms, forms].filter((parts) => parts.length).map(describeWords)];
    }
    case "split_sentence":
      return [["Does the sentence continue from ", createQuote(token.form), " to ", createQuote(nextToken.form), "?"], ["Yes, keep one sentence"], ["No, split it there"]];
    case "join_next":
      return [["Does the sentence end after ", createQuote(token.form), "?"], ["Yes, it ends there"], ["No, join it with the next sentence"]];
    case "join_previous":
      return [["Does the sentence start at ", createQuote(token.form), "?"], ["Yes, it starts there"], ["No, join it with the previous sentence"]];
  }
}
