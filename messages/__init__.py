"""What actors say to each other: one module and one union per recipient."""
