"""Scoring links, ensembles and baselines on withheld months."""
