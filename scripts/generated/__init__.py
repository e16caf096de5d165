"""Seeded arrays of the kinds that people keep, for fitting the search and for testing it."""
