"""How to run a model on each back end. A reproducer embeds these files, so none uses the kit."""
