from serial_hub.incidents.recogniser import Recogniser
from serial_hub.incidents.rules import load_rules


def recognised(*pieces, rules=None):
    recogniser = Recogniser(rules or load_rules())
    found = [each for n, text in enumerate(pieces, 1) for each in recogniser.feed(text, n, n)]
    return found + recogniser.finish()
