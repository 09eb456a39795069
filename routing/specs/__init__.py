"""Parsing of user-supplied policy specifications and their options."""
