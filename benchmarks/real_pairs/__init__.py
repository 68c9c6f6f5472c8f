"""Real pairs from public repositories, held out for scoring and never used for tuning."""
