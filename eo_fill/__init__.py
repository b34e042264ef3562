"""Fill the gaps in monthly Earth-observation layers."""
