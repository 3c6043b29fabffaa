"""Claims, plots, pages and tables, made from results alone."""
