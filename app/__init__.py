"""What people touch: the Faust app, the HTTP API and the CLI."""
