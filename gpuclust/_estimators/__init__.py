"""Classes in the style of scikit-learn: validate, call an algorithm, store the result."""
