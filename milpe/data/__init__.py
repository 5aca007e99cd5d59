"""From a user's table to arrays that a model can train on."""
