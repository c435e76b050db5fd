"""The Executor on Ray: its actors, their pool and scheduler, and the patches of Ray itself."""
