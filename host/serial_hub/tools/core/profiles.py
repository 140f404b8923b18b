"""The tools that keep named arguments for `open`."""

import asyncio

from serial_hub.errors import Denied
from serial_hub.hub.profiles import Profiles
from serial_hub.operations.ports import (
    DeletedProfile,
    PortFields,
    ProfileDelete,
    ProfileList,
    ProfileSave,
    SavedProfile,
    SavedProfiles,
)
from serial_hub.tools.files import as_named, reachable
from serial_hub.tools.listing import paged
from serial_hub.tools.tool import Call, Result, tool


@tool(destructive=True, like=PortFields, unlisted=("password_env", "password_file"))
async def profile_save(call: Call, arguments: ProfileSave) -> SavedProfile:
    if call.client.confined and (arguments.password_env or arguments.password_file):
        raise Denied(
            "only the user may say where a password is kept; have them add it to the profile in "
            f"{_profiles(call).path}"
        )
    profile = {k: v for k, v in vars(arguments).items() if v is not None and k != "name"}
    if arguments.elf:  # It may be yet to be built, so it is not read.
        elf = await asyncio.to_thread(reachable, call.client, str(arguments.elf), writing=False)
        profile["elf"] = as_named(call.client, elf)
    await asyncio.to_thread(_profiles(call).save, arguments.name, profile)
    return SavedProfile(arguments.name, saved=True, profile=profile)


@tool(read_only=True)
async def profile_list(call: Call, arguments: ProfileList) -> Result:
    saved = await asyncio.to_thread(_profiles(call).all)
    profiles = SavedProfiles([{"name": name} | fields for name, fields in saved.items()])
    return paged(call, profiles, arguments.cursor)


@tool(destructive=True)
async def profile_delete(call: Call, arguments: ProfileDelete) -> DeletedProfile:
    existed = await asyncio.to_thread(_profiles(call).delete, arguments.name)
    return DeletedProfile(arguments.name, existed)


def _profiles(call: Call) -> Profiles:
    return Profiles(call.client.settings.profiles_dir)
