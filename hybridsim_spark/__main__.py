from hybridsim_spark.cli.process import run

run()
