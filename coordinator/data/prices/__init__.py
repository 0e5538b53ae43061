"""Price tables to adjusted bars, and bars to a panel."""
