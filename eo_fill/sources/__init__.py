"""Listing and fetching a layer's files, and decoding each into monthly maps."""
