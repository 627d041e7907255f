"""Acceptance checks: the tests of the user, and not the word of the worker, decide whether a task completes."""
