"""Telling people what is new: the events, their wording and their delivery."""
