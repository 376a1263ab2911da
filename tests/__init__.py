"""A regular package, or the `tests` that the ydb wheel installs would hide this one."""
