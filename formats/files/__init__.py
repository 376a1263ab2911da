"""The formats of an object sink's files: records in, bytes out. No I/O."""
