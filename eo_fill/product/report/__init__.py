"""The quality report, and plots."""
