from faceshell.cli import run

raise SystemExit(run())
