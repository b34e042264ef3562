"""The graph of links, its ensembles and its training. Knows no file format."""
