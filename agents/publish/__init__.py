"""Publishing: of files and tables once, and of a file as it grows."""
