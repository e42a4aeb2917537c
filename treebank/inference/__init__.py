"""Run an ensemble on passages, without a project: segmentation, parsing, constraints and selection."""
