import os
import time

from squadsense.client import Client

with Client(os.environ["SQUADSENSE_URL"], background=True) as client:
    for step in range(10 * int(os.environ["SECONDS"])):
        for squad in range(int(os.environ["PLAYERS"]) // 8):
            units = [{"id": f"{squad}-{n}", "x": 50.1 * squad, "z": 0.31 * step - 4 * n, "yaw": 0} for n in range(8)]
            client.send({"match_id": "python", "squad_id": squad, "ts": step / 10, "units": units})
        client.poll("python")
        time.sleep(0.1)
