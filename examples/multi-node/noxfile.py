# The pipeline installs accelci[azure], since its last step needs the command too.
from accelci import sessions

sessions.register()
