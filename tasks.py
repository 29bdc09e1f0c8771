import sys
from pathlib import Path

# A user's project installs accelci; this one runs it from the checkout.
sys.path.insert(0, str(Path(__file__).parent / "ci"))

from accelci.tasks import namespace

__all__ = ["namespace"]
