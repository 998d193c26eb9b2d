"""What one evaluation knows: its values, its heap and the live objects that it read."""
