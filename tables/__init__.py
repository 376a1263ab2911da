"""What the cluster remembers: Faust tables of specs and status."""
