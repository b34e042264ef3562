"""Carrying residuals into gaps, in space and time."""
