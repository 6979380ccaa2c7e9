"""Builds: how one is named, pinned down and kept."""
