"""The per-cell ridge regressions, and the boosted trees."""
