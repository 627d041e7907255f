"""Agents as workers: their roles and their runners."""
