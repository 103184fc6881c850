"""One module for each value of `stage`, each with a `run(settings)`."""
