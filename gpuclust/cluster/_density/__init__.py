"""DBSCAN and HDBSCAN, which find clusters of any shape as regions where the rows are dense."""
