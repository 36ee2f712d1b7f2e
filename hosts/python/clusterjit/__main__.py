import sys

from clusterjit.cli.main import main

sys.exit(main())
