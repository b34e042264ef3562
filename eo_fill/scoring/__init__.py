"""Errors, consistency, calibration and baselines."""
