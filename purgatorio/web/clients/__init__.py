"""What the relay and the git service know of their clients: addresses, shares and traffic."""
