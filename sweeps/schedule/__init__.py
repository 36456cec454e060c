"""What is done, what is stale, and what starts next and where. Nothing here touches Ray or a clock."""
