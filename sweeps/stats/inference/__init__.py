"""From samples to summaries, rankings and verdicts."""
