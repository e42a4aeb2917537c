"""Train, evaluate, promote and archive the project's models."""
