"""Answers from a published dataset: summary and diff."""
