"""The only code that runs trials."""
