"""Other tools' result files in, and our own history out."""
