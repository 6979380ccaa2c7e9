"""Running cases on a host: by hand, and as the worker of a job."""
