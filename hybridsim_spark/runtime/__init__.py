"""How stages run, whatever their work: embedded in this process, or on Spark."""
