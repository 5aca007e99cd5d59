"""Reading and preprocessing. Training calls this same code, so served pixels equal trained pixels."""
