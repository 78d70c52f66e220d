"""Episodes that were played earlier: writing them, reading them, and learning from them."""
