"""From a results folder to what people read: `Results`, text tables, `plots/` and the HTML `page/`."""
