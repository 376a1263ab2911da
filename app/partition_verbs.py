"""The verbs for the lag and the faults of a mirror's partitions."""
