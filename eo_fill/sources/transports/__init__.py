"""Where files are: on this machine, behind HTTP, or in an object store."""
