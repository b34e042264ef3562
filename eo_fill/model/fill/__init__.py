"""From predictions to values, flags and intervals."""
