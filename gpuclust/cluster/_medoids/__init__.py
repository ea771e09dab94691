"""This package holds k-medoids: the estimator, PAM, FasterPAM and CLARA."""
