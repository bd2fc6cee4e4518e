"""Programs that some tests need and that pip cannot install."""

import os
import shutil

import pytest

# Each program's Debian package.
PACKAGES = {
    "java": "default-jre-headless",
    "mvn": "maven",
    "kcat": "kcat",
    "node": "nodejs",
    "npm": "npm",
    "openssl": "openssl",
    "chromium-headless-shell": "chromium-headless-shell",
    "docker-registry": "docker-registry",
}


def lack_of(tool):
    return f"{tool} is not installed; on Debian or Ubuntu: apt install {PACKAGES[tool]}"


def need_tool(tool):
    """The program's path. Without it the test is left out or, in CI, fails."""
    reason = lack_of(tool)
    if path := shutil.which(tool):
        return path
    if os.environ.get("CI") == "true":
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)
