"""What a product's files are called and what they hold."""
