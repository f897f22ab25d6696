"""Playing whole episodes to score a policy, a rule or random play, and comparing such scores."""
