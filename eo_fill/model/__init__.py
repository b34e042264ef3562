"""A model: its predictors, and the fill that is made from them. It knows no file format."""
