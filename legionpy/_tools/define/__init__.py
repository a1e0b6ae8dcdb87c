"""What a tool offers, from the code that the user has and the options given."""
