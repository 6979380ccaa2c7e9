"""The worker: a supervisor, and a child process for each stage of its job."""
