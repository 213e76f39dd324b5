"""For launcher authors: a child's failure as an exception, and handing its root cause up."""
