"""The connections between the driver and its workers."""
