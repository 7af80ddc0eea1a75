"""Measurement design: which channels, times or instruments tell most, before any data exist."""
