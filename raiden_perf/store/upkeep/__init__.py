"""Changing the stored history itself.

What is copied, renamed or deleted follows from the tables' columns and keys, so that a new table
needs no line here.
"""
