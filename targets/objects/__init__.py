"""Object stores: names, cuts and uploads."""
