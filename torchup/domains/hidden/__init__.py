"""Worlds whose logged state hides something, to try the audit on."""
