"""Each verb, written once for every interface."""
