"""The page's plots, as the plain data that Plotly draws."""
