"""Files as people save them: CSV, JSON and Excel, and the cells and dates in them."""
