"""The control connection between a sender and a receiver, over gRPC."""
