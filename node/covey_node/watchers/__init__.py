"""Seeing to it that no task is silently forgotten."""
