"""Metrics, baselines and statistical tests. They import no search code."""
