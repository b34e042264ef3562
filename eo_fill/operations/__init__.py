"""What users do: fill a Dataset, or run, reprocess, roll back and prune a project."""
