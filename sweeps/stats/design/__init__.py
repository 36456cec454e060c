"""From the table of runs to independent samples, by the roles of the axes."""
