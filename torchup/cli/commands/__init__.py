"""One file a command. Each has a function `command`, and imports torch only when it runs."""
