"""The webhook listeners: routing, running handlers, and the callback endpoint."""
