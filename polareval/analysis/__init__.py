"""Questions asked of the engine, each answered with a small frame."""
