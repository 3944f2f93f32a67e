import os
import time

from squadsense.client import Client

MATCH = {"match_id": "m/1 é"}
URL, KEY = os.environ["SQUADSENSE_URL"], os.environ["SQUADSENSE_KEY"]

with Client(URL, key=KEY, background=True, timeout_s=2, batch_size=50, most_queued=200) as client:
    rejections = client.send(MATCH | {"type": "combat", "kind": "kill", "ts": 0})
    for score in (3000.5, -1):
        rejections += client.send(MATCH | {"player_id": "p7", "ts": 0, "score": score})
    for ts in range(-400, 0):
        rejections += client.send(MATCH | {"ts": ts, "units": []})
    heard, began = [], time.monotonic()
    while "last" not in heard and time.monotonic() - began < 60:
        rejections += client.send(MATCH | {"ts": time.monotonic() - began, "units": []})
        heard += [event["id"] for event in client.poll(MATCH["match_id"])]
        time.sleep(0.1)

print(*(f"heard {id_}" for id_ in heard), sep="\n")
print(*(f"problem {text}" for text in [*client.problems, *client.warnings, *rejections]), sep="\n")
