"""Evaluation of factors, the terms that may contain panel operators and may be missing."""
