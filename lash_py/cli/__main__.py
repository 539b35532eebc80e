"""`python -m lash_py.cli`."""

from . import main

raise SystemExit(main())
