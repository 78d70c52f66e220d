"""Turning a function of tensors, backward passes included, into one call to code that Inductor compiled."""
