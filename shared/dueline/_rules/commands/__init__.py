"""What each command does to the rows that it names, and how it is answered."""
