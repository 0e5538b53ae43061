"""Guided mutation: local search over a formula's terms and constants."""
