"""Picks that represent a data set, by facility location.

Up to 8,192 items, each pick is the item that adds most coverage, so fewer picks are always the
first of more. Larger sets take four steps, whose time grows about in step with N:

1. k-means splits the items into cells of up to 3,072. With more than 128 items for each pick, it
   splits a sample.
2. Each cell orders its items greedily, and the k greatest gains over all cells win.
3. Each pick moves to the middle of the items that it serves, out of all N. This step is left out
   once k × D exceeds 2²⁵.
4. The first 128 places go to the picks that cover most together, so that the start of the list is
   a coreset too.

Each vector is first scaled to a length of 2,048 and rounded to whole numbers. That moves a cosine
by about 0.0002, and makes every product exact, so the number of threads or ranks changes no pick.
"""

from gridood.coresets.api import coreset

__all__ = ["coreset"]
