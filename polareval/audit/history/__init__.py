"""What an audit keeps from night to night."""
