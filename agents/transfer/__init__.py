"""The transfer connector: topics, through a function and a parser, into tables."""
