"""The night's steps, as plain functions that can be repeated."""
