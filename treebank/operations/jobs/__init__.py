"""Background jobs: leases, dispatch and worker heartbeats."""
