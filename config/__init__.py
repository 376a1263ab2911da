"""Worker settings, common connector keys and the files that hold them."""
