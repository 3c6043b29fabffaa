"""What every run needs, whatever it studies: settings, a runner, a folder and a result."""
