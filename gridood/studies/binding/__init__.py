"""Relational binding by coarse-coded conjunctions (O'Reilly and Busby, NIPS 2001)."""
