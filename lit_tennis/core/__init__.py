"""The few things that every other part uses."""
