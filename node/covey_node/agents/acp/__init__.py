"""Agents that speak the Agent Client Protocol.

The SDK only matches answers to requests. Messages are read as plain JSON, since agents send fields that the SDK's
models lack, and its minor releases drop fields that agents still send.
"""
