"""The Estimator language: text to expressions, and back."""
