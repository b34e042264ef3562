"""Reading each file format into raw maps."""
