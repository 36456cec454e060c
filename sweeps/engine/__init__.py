"""One launch: from a plan, through the schedule and the cluster, into the journal."""
