"""What the user sees while an experiment runs. All of it goes to standard error."""
