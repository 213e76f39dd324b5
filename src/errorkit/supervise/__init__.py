"""`errorkit run` and `errorkit.run`: run a job, pass on its output and signals, and keep the evidence."""
