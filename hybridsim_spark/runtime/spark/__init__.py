"""How work runs on Spark, whatever the work is. Only what Spark 3.5, Spark 4 and Connect share."""
