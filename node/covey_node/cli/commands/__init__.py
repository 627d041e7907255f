"""One module for each word after `covey`. Each has a `command`, and a row in `main.COMMANDS`."""
