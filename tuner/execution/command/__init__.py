"""Trials that are programs. This file imports nothing, since a Python command loads `client` from here."""
