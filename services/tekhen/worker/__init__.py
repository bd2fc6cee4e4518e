"""The service that runs activities."""
