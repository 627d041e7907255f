"""What a node tells its operator: logs, metrics and traces."""
