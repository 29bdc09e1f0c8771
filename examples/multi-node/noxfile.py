# /// script
# dependencies = ["nox", "accelci @ ../.."]
# ///
from accelci import sessions

sessions.register()
