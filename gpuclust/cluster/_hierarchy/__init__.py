"""Hierarchical clustering: the estimators, AGNES and DIANA."""
