"""Durations, times, text, limits, names and settings. Every other layer uses these."""
