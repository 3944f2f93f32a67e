extends SceneTree

var client = preload("res://addons/squadsense/client.gd").new()
var frames = 0


func _initialize():
	client.match_id = "m/1 é"
	client.timeout_s = 2
	client.batch_size = 50
	client.most_queued = 200
	client.connect("heard", self, "hear")
	client.connect("problem", self, "complain")
	root.add_child(client)
	client.send({"type": "combat", "kind": "kill"})
	for score in [3000.5, -1]:
		client.send({"player_id": "p7", "score": score})
	for ts in range(-400, 0):
		client.send({"ts": ts, "units": []})


func _idle(delta):
	frames += 1
	if frames % 6 == 1:
		client.send({"ts": OS.get_ticks_msec() / 1000.0, "units": []})
	client.poll(delta)
	if client.ts > 60:
		quit()


func hear(event):
	print("heard ", event.id)
	if event.id == "last":
		quit()


func complain(text):
	print("problem ", text)
