"""The estimator base class, and the validation of what users pass."""
