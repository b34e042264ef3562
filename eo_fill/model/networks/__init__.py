"""The U-Nets, and the ensembles that combine predictors."""
