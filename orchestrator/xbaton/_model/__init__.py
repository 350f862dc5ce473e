"""The data that all layers share: options, manifests and problems."""
