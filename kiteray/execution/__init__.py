"""Where the work runs: the Executor, on Ray or in this process, and the cached features on top of it."""
