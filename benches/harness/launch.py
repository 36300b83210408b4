"""Runs the package named by the first argument in an environment that has benches/requirements.txt."""

import os
import resource
import sys

from harness.install import BENCHES, python_packages

if __name__ == "__main__":
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    python = str(python_packages("python", BENCHES / "requirements.txt") / "python")
    os.execv(python, [python, "-u", "-m", *sys.argv[1:]])
