"""The checks before a drive. Each gives a Health whose message holds the remedy."""
