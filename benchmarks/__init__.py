"""Timings and skill checks that are too slow for the tests. See docs/speed.md."""
