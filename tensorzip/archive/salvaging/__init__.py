"""Rescuing what is intact from a damaged archive."""
