"""Agents as workers: their roles and their runners."""

from covey.backoff import Backoff

# Before a model's provider is tried again, whichever runner asks it.
PROVIDER_BACKOFF = Backoff.doubling(0.5, 32, spread=0.25)
