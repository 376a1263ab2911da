"""Comparing what a source holds with what a connector's target holds."""
