"""`sweeps ui`: a live page on results folders. It only reads them, and steers as `sweeps cancel` does."""
