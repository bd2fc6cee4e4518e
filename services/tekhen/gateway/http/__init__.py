"""What every endpoint needs: its context, reading a request within limits, and replying."""
