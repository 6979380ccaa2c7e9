"""Workers as Jobs in a cluster."""
