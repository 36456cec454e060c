"""Where runs and their jobs come from. Nothing here touches a file or a clock."""
