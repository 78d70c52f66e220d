"""Small tasks of the kinds that engineers try first. They guard the defaults."""
