"""TabularQ: Q-learning, Nash-Q and minimax-Q on a table of observations."""
