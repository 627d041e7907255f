"""The wire contract, generated from proto/covey/v1 by `make generate`."""
