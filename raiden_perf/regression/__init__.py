"""Pure verdicts: no database, no clock and no files."""
