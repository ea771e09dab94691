"""This package holds the estimator base class, and validates what users pass."""
