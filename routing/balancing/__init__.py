"""The parts of `Balancer`: what it estimates, how it weights links, and how it moves traffic."""
