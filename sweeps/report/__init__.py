"""From a results folder to a conclusion: tables, statistics, plots and the HTML page."""
