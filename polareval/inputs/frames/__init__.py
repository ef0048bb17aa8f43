"""Tables that have types of their own: Polars, pandas, arrays and Spark."""
