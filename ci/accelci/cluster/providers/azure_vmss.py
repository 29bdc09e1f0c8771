"""Borrow an Azure scale set, and give it back."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator, Sequence

from accelci import log
from accelci.cluster import lease, nodes
from accelci.cluster.lease import Lease
from accelci.cluster.nodes import Node
from accelci.cluster.providers import azure_login
from accelci.cluster.providers.interface import ClusterProvider, NamedCluster
from accelci.config.cluster import Cluster
from accelci.errors import AccelciError, Unavailable, UsageError, needing_extra

TAG_ATTEMPTS = 5
MAX_PAUSE_SECONDS = 30
_FORCE = "If its run is dead, use `accelci nodes.down --force`."
SIGN_IN_SECONDS = 60  # If no sign-in has worked yet, retrying for longer would hardly help.
WATCH_SECONDS, _WATCH_PAUSE = 120, 2
LATE_START_SECONDS = 900  # How long an unanswered request to start may still take effect.


class AzureProvider(ClusterProvider):
    def listed_nodes(self) -> Sequence[Node]:
        return ()

    def nodes(self) -> Sequence[Node]:
        return _Rental(self.named.cluster).nodes()

    def describe(self) -> str:
        return f"the scale set {self.named.cluster.scale_set}"

    def borrowed(
        self, run: str, keep: bool = False
    ) -> contextlib.AbstractContextManager[Sequence[Node]]:
        return _Rental(self.named.cluster).borrowed(run, keep)

    def down(self, force: bool) -> None:
        own = lease.owner()
        _Rental(self.named.cluster).give_back(
            lambda held: force or not held or held.owner == own or held.is_void
        )

    def reap(self) -> None:
        _Rental(self.named.cluster).give_back(lambda held: bool(held and held.is_void))


def create(named: NamedCluster) -> ClusterProvider:
    return AzureProvider(named)


class _Rental:
    """One use of the scale set, from taking its lease to deallocating it."""

    def __init__(self, cluster: Cluster) -> None:
        with needing_extra("azure"):
            from accelci.cluster.providers.azure_api import ScaleSet

        self._cluster = cluster
        self._api = ScaleSet(cluster)
        self.name = self._api.name
        # Each is set before its request, whose answer may never arrive.
        self._may_be_tagged = self._may_be_started = False
        self._is_known_to_exist = False
        self._awaiting_start: set[str] = set()  # Asked to start, but not seen to start.
        self._late_start: Lease | None = None
        self._teardown = Lease.new("down", cluster.down_timeout)

    def nodes(self) -> list[Node]:
        self._api.tags()
        instances = self._api.instances()[: self._cluster.nodes]
        addresses, found = self._api.addresses(instances), []
        for instance in instances:
            name, address = instance.computer_name.lower(), addresses.get(instance.id, "")
            if not (nodes.HOST_NAME.fullmatch(name) and nodes.is_address(address)):
                raise Unavailable(f"Azure gives no private address for the instance {name!r}.")
            found.append(Node(name, address, self._cluster.user, self._cluster.port))
        self._check_size(len(found))
        return found

    def _check_size(self, count: int) -> None:
        if count < (wanted := self._cluster.nodes or 1):
            raise UsageError(
                f"The scale set {self.name} has {count} instances, and the cluster needs {wanted}. "
                "Add instances, or lower `nodes`."
            )

    @contextlib.contextmanager
    def borrowed(self, run: str, keep: bool = False) -> Iterator[list[Node]]:
        """Yield the running nodes. With `keep`, they stay up if the block succeeds."""
        own, needs_teardown = Lease.new(run, self._cluster.max_lifetime), True

        def give_back() -> None:
            nonlocal needs_teardown
            cause = sys.exc_info()[1]
            try:
                if needs_teardown and self._may_be_tagged:
                    with log.step(f"Deallocate {self.name}"):
                        # Claiming changes the ETag, so Azure refuses a tag request that comes late.
                        is_taken = self._may_be_started or bool(self._api.unanswered.total())
                        self.give_back(lambda held: held == own if held else is_taken)
            except AccelciError as error:
                if not isinstance(cause, KeyboardInterrupt):
                    raise Unavailable(f"{cause or ''}\n{error}".strip()) from None
                log.error(str(error))
            needs_teardown = False

        if not keep:
            azure_login.warn_if_shorter_than(self._cluster.max_lifetime)
        try:
            try:
                with log.step(f"Start {self.name}"):
                    started = self._start(own)
                yield started
                needs_teardown = not keep
            finally:
                give_back()
        except KeyboardInterrupt:
            # The signal may have interrupted the teardown. Later signals do not raise.
            give_back()
            raise

    def _start(self, own: Lease) -> list[Node]:
        seconds = self._cluster.up_timeout
        for _ in range(TAG_ATTEMPTS):
            tags, etag = self._api.tags()
            held = Lease.from_tags(tags)
            is_ours = held and held.owner == own.owner and held.run in (own.run, lease.UP)
            if held and not is_ours and not held.is_void:
                self._may_be_tagged = False
                raise Unavailable(
                    f"{self.name} is in use by {held}. Wait for that run; if it is dead, "
                    "run `accelci nodes.down --force`."
                )
            instances = self._api.instances()[: self._cluster.nodes]
            self._check_size(len(instances))
            self._may_be_tagged = True
            if self._api.set_tags(_without_lease(tags) | own.tags, etag, seconds):
                break
        else:
            raise Unavailable(f"Someone keeps changing {self.name}. Try again later.")
        self._may_be_started = self._is_known_to_exist = True
        self._awaiting_start = {i.id for i in instances if i.power == "deallocated"}
        self._late_start = Lease.new(lease.LATE_START, LATE_START_SECONDS)
        self._api.start(instances, seconds)
        self._awaiting_start = set()
        return self.nodes()

    def give_back(self, is_ours: Callable[[Lease | None], bool]) -> None:
        """Deallocate, check and remove the lease, retrying until down-timeout is over."""
        from accelci.cluster.providers.azure_api import Denied, NoToken

        start, pause = time.monotonic(), 0.5
        deadline = start + self._cluster.down_timeout
        while True:
            try:
                self._try_to_give_back(is_ours, deadline)
                return
            except AccelciError as error:
                if isinstance(error, UsageError) and not self._is_known_to_exist:
                    raise
                is_signed_out = isinstance(error, NoToken) and not self._is_known_to_exist
                limit = min(deadline, start + SIGN_IN_SECONDS) if is_signed_out else deadline
                if isinstance(error, Denied) or time.monotonic() + pause >= limit:
                    raise Unavailable(
                        f"{error} {self.name} MAY STILL BE BILLED: run `accelci nodes.down`."
                    ) from None
                log.warning(f"{error} Trying again.")
            time.sleep(pause)
            pause = min(2 * pause, MAX_PAUSE_SECONDS)

    def _try_to_give_back(self, is_ours: Callable[[Lease | None], bool], deadline: float) -> None:
        tags, etag = self._api.tags()
        self._is_known_to_exist = True
        held = Lease.from_tags(tags)
        if held != self._teardown and not is_ours(held):
            log.info(f"{self.name} is left alone: it is in use by {held or 'no run of accelci'}.")
            if held and held.end is None:
                log.warning(f"That lease never expires: its time is unreadable. {_FORCE}")
            return
        if held and held.run == lease.LATE_START:
            self._late_start = held
            self._api.unanswered["start"] = 1
        # Under a lease, a start may be on its way while the instances still look deallocated.
        if held or self._api.unanswered.total() or self._billed(counts_unknown=True):
            if held is None or held.is_void:
                held = self._claim(tags, etag, deadline) or held
            if self._api.unanswered["start"] and self._awaiting_start:
                with contextlib.suppress(AccelciError):  # Nothing may hold up the deallocation.
                    self._wait_for_late_start(deadline)
            self._api.deallocate(deadline - time.monotonic())
            if billed := self._billed(counts_unknown=False):
                raise Unavailable(f"Azure reported success, but {', '.join(billed)}.")
        tags, etag = self._api.tags()
        late = self._late_start if self._api.unanswered["start"] else None
        left = late.tags if late and not late.is_expired else {}
        if held and Lease.from_tags(tags) == held:
            wanted = _without_lease(tags) | left
            if not self._api.set_tags(wanted, etag, deadline - time.monotonic()):
                raise Unavailable(f"{self.name} changed while its tags were removed.")
        log.info(f"{self.name} is deallocated.")
        if left:
            log.warning(
                f"Azure never answered the request to start {self.name}, and may yet act on it. "
                "`accelci nodes.reap` or `accelci nodes.down` would then deallocate it."
            )

    def _wait_for_late_start(self, deadline: float) -> None:
        """Wait for an unanswered request to start to take effect.

        The request cannot be cancelled, so it has to arrive before the deallocation does.
        """
        end = time.monotonic() + min(WATCH_SECONDS, (deadline - time.monotonic()) / 2)
        log.info(f"Waiting to see whether Azure starts {self.name} after all.")
        awaited, self._awaiting_start = self._awaiting_start, set()
        while not any(i.id in awaited and i.power != "deallocated" for i in self._api.instances()):
            if time.monotonic() >= end:
                return
            time.sleep(_WATCH_PAUSE)
        self._api.unanswered["start"] -= 1

    def _claim(self, tags: dict[str, str], etag: str | None, deadline: float) -> Lease | None:
        """Take a lease for the teardown, so that no other run starts in the middle of it."""
        wanted = _without_lease(tags) | self._teardown.tags
        try:
            is_claimed = self._api.set_tags(wanted, etag, deadline - time.monotonic())
        except Unavailable as error:  # Leaving the machines running would be worse.
            log.warning(str(error))
            return None
        if not is_claimed:
            raise Unavailable(f"Someone has just changed {self.name}.")
        return self._teardown

    def _billed(self, counts_unknown: bool) -> list[str]:
        """Describe the instances that still cost money. A stopped one does until deallocated."""
        found = [i for i in self._api.instances() if counts_unknown or i.has_power_state]
        return [f"{i.computer_name} is {i.power}" for i in found if i.power != "deallocated"]


def _without_lease(tags: dict[str, str]) -> dict[str, str]:
    return {name: value for name, value in tags.items() if name.lower() not in lease.TAGS}
