"""What a recorder does with each batch: load the rows that it names, apply the rules, and write."""
