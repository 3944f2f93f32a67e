extends SceneTree
# Five bots march towards -z in a wedge, and the last starts far from its slot. Then one kills an enemy.


class Bot2D extends Node2D:
	var team
	var squad_id = "alpha"


class Bot3D extends Spatial:
	var team
	var squad_id = "alpha"


const PLACES = [Vector2(0, 0), Vector2(-4, 4), Vector2(4, 4), Vector2(-8, 8), Vector2(20, 8)]

var squadsense = preload("res://addons/squadsense/squadsense.gd").new()
var is_flat = OS.get_environment("FLAT") != ""
var scale = 32.0 if is_flat else 1.0
var blue = []
var red = []
var widest_gap = 0.0
var label = ""
var ended_at = INF


func _initialize():
	squadsense.connect("formation_changed", self, "hear_formation")
	squadsense.connect("fight_changed", self, "hear_fight")
	squadsense.connect("problem", self, "complain")
	root.add_child(squadsense)
	squadsense.set_order("blue", "alpha", "wedge")
	for n in 5:
		blue.append(spawn("blue", n, PLACES[n]))
	for n in 3:
		red.append(spawn("red", n, Vector2(4 * n, -80)))


func spawn(team, n, place):
	var bot = Bot2D.new() if is_flat else Bot3D.new()
	bot.name = team + str(n)
	bot.team = team
	if is_flat:
		bot.rotation = -PI / 2
	root.add_child(bot)
	bot.add_to_group("squadsense")
	move(bot, place * scale if is_flat else Vector3(place.x, 0, place.y))
	return bot


func move(bot, by):
	bot.transform.origin += by


func _idle(delta):
	for bot in blue:
		move(bot, (Vector2(0, -2) if is_flat else Vector3(0, 0, -2)) * scale * delta)
	move(blue[4], squadsense.to_slot(blue[4]) * delta / 1.5)
	var gap = squadsense.to_slot(blue[4]).length() / scale
	widest_gap = max(widest_gap, gap)
	if label == "wedge" and widest_gap > 3 and gap > 0 and gap < 1 and red.size() == 3:
		print("steered")
		squadsense.report_combat("kill", blue[0], red[0], "bow")
		red.pop_front().free()
	if squadsense.ts > min(100, ended_at + 2):
		quit()


func hear_formation(event):
	if event.ts > ended_at:
		print("problem the match began again")
	if event.team == "blue":
		label = event.label
		print("label ", label, " ", round(event.heading.z) if event.heading else 0)


func hear_fight(event):
	if event.phase == "began":
		print("fight")
		ended_at = squadsense.ts + 0.001
		squadsense.end_match("blue")


func complain(text):
	print("problem ", text)
