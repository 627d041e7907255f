"""Takes finished work to a branch of the user's, by way of the checks."""
