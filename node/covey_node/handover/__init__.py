"""Hands a user's work over to another origin, and lets their home act on it as if it were there.

At the home, `routing` sends each call where it belongs, and `following` brings the results.
`taking` is the origin's side.
"""
