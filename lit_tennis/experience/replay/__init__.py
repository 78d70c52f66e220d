"""Each step is stored once, in order. Views make rows of the steps when they are drawn."""
