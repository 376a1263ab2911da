"""Upserts and deletes by id columns, as position deletes.

A task writes plain data files, and lists the key of every change, in order, in a key file.
Whoever commits its claim finds the rows that those changes replace, in the snapshot that the
commit asserts, and deletes them by position in the same step.
"""
