"""Opening, exporting, comparing and verifying a product. None of it imports torch."""
