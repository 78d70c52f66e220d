"""Real Unity builds, over either of ML-Agents' wire protocols."""
