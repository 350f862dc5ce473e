"""Kubernetes' mutating admission webhook, which adds the sidecar to pods as they are created."""
