"""The joint likelihood, its integration rules and its maximum."""
