"""Works out where a retry goes on from. The fold is told the outcome, since this takes scans and replays."""
