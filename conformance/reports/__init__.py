"""What a campaign found, for programs, for CI and for people."""
