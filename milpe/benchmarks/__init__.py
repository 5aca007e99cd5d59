"""The parts of the bench that need PyTorch, and its entry point."""
