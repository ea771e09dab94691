"""This package holds hierarchical clustering: the two estimators, AGNES with its linkages, and DIANA."""
