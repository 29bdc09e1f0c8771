"""List the TPU types and detect this machine's hardware, without opening a device."""
