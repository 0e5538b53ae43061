"""Campaigns: runs over datasets x methods x settings x seeds, and their comparison."""
