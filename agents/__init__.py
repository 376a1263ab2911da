"""What runs: the supervisor, the task engine and one Faust agent per job."""
