"""Ensemble members: the fill, plus errors like those that validation found. Imports no torch."""
