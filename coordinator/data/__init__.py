"""Loading, validation and splitting of datasets."""
