"""gRPC channels, tokens and TLS."""
