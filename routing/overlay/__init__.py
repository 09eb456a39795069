"""Components of `Router`: its search graph, route tree, topology changes and explanations."""
