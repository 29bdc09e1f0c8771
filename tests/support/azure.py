"""A fake Azure Resource Manager with one scale set."""

import re

from support.cloud import Endpoint

GROUP = "/subscriptions/sub/resourceGroups/group/providers"
SCALE_SET = f"{GROUP}/Microsoft.Compute/virtualMachineScaleSets/set"


def error(status, code, message="No.", **headers):
    return status, {"error": {"code": code, "message": message}}, headers


class Azure(Endpoint):
    """A scale set with gaps in its ids, a prefix of its own for names, and one item to a page."""

    def __init__(self, addresses):
        super().__init__()
        self.addresses = dict(zip(("3", "10", "85"), addresses, strict=False))
        self.power = dict.fromkeys(self.addresses, "deallocated")
        self.tags = {"team": "ml"}
        self.version = 1
        self.is_flexible = False
        self.stateless = set()  # The instances that report no PowerState.
        self.outcomes = {"start": [], "deallocate": []}  # Failed, Hung or Ignored, once each.
        self._operations = []

    def table(self, login):
        return (
            "[clusters.c]\nprovider = 'azure-vmss'\nsubscription = 'sub'\nresource-group = 'group'"
            f"\nscale-set = 'set'\nendpoint = '{self.url}'\n{login}"
        )

    def assert_given_back(self):
        assert set(self.power.values()) == {"deallocated"}
        assert self.tags == {"team": "ml"}

    def lease(self, owner, expires):
        self.tags |= {"accelci-owner": owner, "accelci-run": "theirs", "accelci-expires": expires}
        self.power = dict.fromkeys(self.power, "running")
        self.version += 1

    def _name(self, number):
        return f"set_{number}" if self.is_flexible else number

    def _resource(self, number):
        parent = f"{GROUP}/Microsoft.Compute" if self.is_flexible else SCALE_SET
        return f"{parent}/virtualMachines/{self._name(number)}"

    def _machine(self, number, query):
        name = "gpu" + {"3": "000003", "10": "00000A", "85": "00002D"}[number]
        card = {"id": f"{GROUP}/Microsoft.Network/networkInterfaces/nic{number}"}
        facts = {
            "osProfile": {"computerName": name},
            "networkProfile": {"networkInterfaces": [card]},
        }
        if query.get("$expand") == "instanceView":
            codes = ("ProvisioningState/succeeded", f"PowerState/{self.power[number]}")
            codes = codes[:1] if number in self.stateless else codes
            facts["instanceView"] = {"statuses": [{"code": code} for code in codes]}
        ids = {} if self.is_flexible else {"instanceId": number}
        return {"id": self._resource(number), "name": f"set_{number}", "properties": facts, **ids}

    def _card(self, number):
        settings = [
            {"properties": {"primary": False, "privateIPAddress": "127.0.1.99"}},
            {"properties": {"primary": True, "privateIPAddress": self.addresses[number]}},
        ]
        machine = {"id": self._resource(number).replace("/group/", "/GROUP/")}
        facts = {"primary": True, "virtualMachine": machine, "ipConfigurations": settings}
        return {"properties": facts}

    def _page(self, line, query, items):
        page = int(query.get("page", 0))
        link = f"{self.url}{line.partition(' ')[2]}?$expand=instanceView&page={page + 1}"
        more = {"nextLink": link} if items[page + 1 :] else {}
        return 200, {"value": items[page : page + 1], **more}

    def _scale_set(self):
        mode = "Flexible" if self.is_flexible else "Uniform"
        facts = {"orchestrationMode": mode, "provisioningState": "Succeeded"}
        named = {"id": SCALE_SET, "name": "set", "location": "here", "etag": f'"{self.version}"'}
        return 200, {**named, "tags": self.tags, "properties": facts}

    def answer(self, line, query, body, headers):
        numbers = list(reversed(self.addresses))
        listing = f"{GROUP}/Microsoft.Compute" if self.is_flexible else SCALE_SET
        if line == f"GET {SCALE_SET}":
            return self._scale_set()
        if line == f"PATCH {SCALE_SET}":
            if headers.get("If-Match", f'"{self.version}"') != f'"{self.version}"':
                return error(412, "PreconditionFailed")
            self.tags, self.version = body["tags"], self.version + 1
            return self._scale_set()
        if line == f"GET {listing}/virtualMachines":
            if self.is_flexible and "page" not in query and SCALE_SET not in query["$filter"]:
                return error(400, "InvalidFilter")
            return self._page(line, query, [self._machine(number, query) for number in numbers])
        if line == f"GET {SCALE_SET}/networkInterfaces" and not self.is_flexible:
            return self._page(line, query, [self._card(number) for number in numbers])
        if match := re.fullmatch(rf"GET {GROUP}/Microsoft.Network/\w+/nic(\d+)", line):
            return 200, self._card(match[1])
        if match := re.fullmatch(rf"POST {SCALE_SET}/(start|deallocate)", line):
            return self._begin(match[1], body.get("instanceIds") or map(self._name, numbers))
        if match := re.fullmatch(r"GET /operations/(\d+)", line):
            states = self._operations[int(match[1])]
            state = states.pop(0) if states[1:] else states[0]
            failure = error(200, "AllocationFailed", "No capacity.")[1] if state == "Failed" else {}
            return 200, {"status": state, **failure}, {"retry-after-ms": 20}
        return error(404, "ResourceNotFound", f"Nothing answers {line}.")

    def _begin(self, verb, names):
        outcome = self.outcomes[verb].pop(0) if self.outcomes[verb] else "Succeeded"
        # A start that fails or hangs may still leave machines running.
        after = (
            "running" if verb == "start" else "deallocated" if outcome == "Succeeded" else "stopped"
        )
        self.power |= {name.removeprefix("set_"): after for name in names}
        last = {"Hung": "InProgress", "Ignored": "Succeeded"}.get(outcome, outcome)
        self._operations.append(["InProgress", last])
        return (
            202,
            None,
            {"Azure-AsyncOperation": f"{self.url}/operations/{len(self._operations) - 1}"},
        )
