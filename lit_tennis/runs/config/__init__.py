"""A config: where its settings come from, how they merge, and what they may be."""
