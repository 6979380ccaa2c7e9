"""The reader of CSV histories."""
