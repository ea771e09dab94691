"""One file per published algorithm, written on the array API alone."""
