"""The data that formulas are evaluated on: columns, targets and periods."""
