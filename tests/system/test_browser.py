"""The demo's result in XProf's real interface."""

import pytest

pytestmark = pytest.mark.heavy
