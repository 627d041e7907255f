"""One module for each part of the dashboard. Each lists its `PAGES` and `ACTIONS` by path."""
