from faceshell.cli import main

raise SystemExit(main())
