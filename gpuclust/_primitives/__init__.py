"""The operations algorithms are built from. Each module states a contract and routes to a body."""
