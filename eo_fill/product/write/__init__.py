"""Writing items, and committing, restoring and deleting releases."""
