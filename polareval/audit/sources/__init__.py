"""Where an audit reads its rows from."""
