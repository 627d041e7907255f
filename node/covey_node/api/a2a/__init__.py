"""A2A 1.0 as a door to the operations. Only `door` and `http` may be imported before the SDK is wanted."""
