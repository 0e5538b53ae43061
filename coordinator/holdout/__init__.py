"""Out-of-sample evaluation: the skill test, walk-forward folds and null runs."""
