"""What eo-fill knows of NASA NEO, GIBS and the Internet Archive."""
