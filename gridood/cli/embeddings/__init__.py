"""Embeddings in the files that people have, with their ids, scores and labels.

Each format is a `Source` of named columns. `features` says which of them are the embedding, and
`shards` joins several files. What cannot be mapped in place goes through a `Spool`.
"""
