"""From a cube of layers to a finished model."""
