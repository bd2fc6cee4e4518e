"""The service that answers HTTP."""
