"""Neural models for tokenization, tagging, lemmatization and parsing, built on torch, Stanza and SuPar."""
