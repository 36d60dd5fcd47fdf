"""Search spaces: domains, their nesting, and the unit-cube encoding that all searchers share."""
