"""Boots as the real U-Boot prints them."""

from support.u_boot import stop_autoboot, u_boot


def test_u_boot_boots_at_a_reset_and_not_when_asked_for_its_version(agent, device, source):
    with u_boot(device) as emulator:
        stop_autoboot(agent)
        for keys in ("version\r", "\r"):  # Enter repeats the command.
            assert "U-Boot 20" in agent.transact(data=keys, match="\n=> ")["text"]
        assert agent.incidents(connection_id=source)["boots"] == 1
        emulator.reset()
        stop_autoboot(agent)
        assert agent.incidents(connection_id=source)["boots"] == 2
