"""Python's object model: attributes, operators, containers and sequences."""
