"""A campaign of faults against every feature at once, and the checks on what its clients saw."""
