"""The one flow from a request to a stored run. `rank` is its first half, `verify` its second, and `select` both."""
