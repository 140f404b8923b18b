"""Use the hub of another computer, the lab's, through the system's ssh.

    client ─ caller.py ─ ssh ═ sshd ─ `serial-hub accept` ─ the lab's hub: hub_end.py

`caller.py` and `hub_end.py` hold the two ends of a `Tunnel`, which outlasts any one ssh.
"""
