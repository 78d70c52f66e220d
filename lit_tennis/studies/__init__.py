"""Many runs at once: sweeps, searches, and comparisons with their statistics."""
