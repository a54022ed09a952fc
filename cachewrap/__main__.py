from cachewrap._cli import main

raise SystemExit(main())
