"""Finding out which files and packages an attempt depended on."""
