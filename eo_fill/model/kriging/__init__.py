"""Kriging a map into its holes."""
