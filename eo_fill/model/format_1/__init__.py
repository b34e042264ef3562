"""Models of format 1, which go on giving the fills that they always gave."""
