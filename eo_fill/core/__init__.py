"""What every other folder builds on: errors, files, months, the grid, units and metrics."""
