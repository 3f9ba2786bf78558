"""The data model: cohorts, outcomes, time rules, expanded rows and formulas."""
