"""How any reader's datalog enters the warehouse."""
