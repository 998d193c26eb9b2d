"""What stored files rely on: the native interface's version, and the names of our classes."""

import enum
import hashlib
import importlib

import pytest

from tensorscript.backends.runtime import abi
from tensorscript.ir.signature.class_refs import ClassRef, find_imported
from tensorscript.ir.stored_names import CURRENT_PATHS


def test_the_abi_version_changes_with_the_abi():
    """If this fails, raise `ABI_VERSION`, and then write the new pair here."""
    layout = {
        name: {member.name: member.value for member in it} if isinstance(it, type) else it
        for name, it in sorted(vars(abi).items())
        if isinstance(it, enum.EnumType) or (name.isupper() and isinstance(it, int | str))
    }
    digest = hashlib.sha256(repr(layout).encode()).hexdigest()[:16]
    assert (abi.ABI_VERSION, digest) == ("4", "77e274336ed25f5d")


@pytest.mark.parametrize("stored", CURRENT_PATHS)
def test_a_stored_name_leads_to_todays_object(stored):
    module, _, name = stored.partition(":")
    found = getattr(importlib.import_module(module), name)
    assert find_imported(stored) is found
    if isinstance(found, type):
        assert ClassRef.of(found).path == stored
