from hybridsim_spark.cli import main

raise SystemExit(main())
