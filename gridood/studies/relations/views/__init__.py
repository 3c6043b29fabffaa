"""A grid code that is learned from views of a photograph, and from the steps between them."""
