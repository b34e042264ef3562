"""Maps as the predictors see them: climatologies, scaled anomalies and windows."""
