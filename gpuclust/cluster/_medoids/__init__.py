"""k-medoids: the estimator, PAM, FasterPAM and CLARA."""
