"""The dashboard: pages and forms over the operations."""
