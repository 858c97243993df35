import sys

from distrl.robot.command import main

sys.exit(main())
