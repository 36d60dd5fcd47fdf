"""Runs trials on warm Ray actors. It uses Ray core only."""
